"""Derived tensors as safetensors files, a folder for each source. Any of them can be lost and built again."""

import os
import shutil
import sqlite3
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from xxhash import xxh3_128

from ..errors import readable_bytes
from .catalogue import Catalogue
from .database import BusyError
from .formats import ENTRIES, entry_path, remove_entry_file, source_folder
from .packs import is_packed, next_pack, read_packed, repack, write_packed
from .records import Blob, Record, checksum

R = TypeVar("R")

# Left free for the catalogue and for everything else on the disk.
RESERVE_BYTES = 256 << 20
# The share of the disk's room that documents sent inline with a query may take, and the most in any case.
_INLINE_SHARE, _INLINE_BYTES = 0.1, 16 << 30
# Deleting needs a little room for SQLite's log. A file holds that room, in case something else fills the disk.
_SPARE_BYTES = 1 << 20


_KEEPS_VISUAL_TOKENS = "keeps visual tokens"


def visual_tokens_fact(keep: bool) -> dict[str, str]:
    return {_KEEPS_VISUAL_TOKENS: "yes" if keep else "no"}


class Disk:
    def __init__(self, folder: Path, catalogue: Catalogue, quota: int | None, keep_visual_tokens: bool | None) -> None:
        self.root, self._folder, self._catalogue, self.quota = folder / ENTRIES, folder, catalogue, quota
        self.staging = folder / "partial"
        self._spare = folder / "spare"
        self._read_at: dict[str, float] = {}
        self._keep_visual_tokens = keep_visual_tokens

    def keeps_visual_tokens(self) -> bool:
        """As this process was told, or else as the store was."""
        if self._keep_visual_tokens is None:
            return self._catalogue.facts().get(_KEEPS_VISUAL_TOKENS) != "no"
        return self._keep_visual_tokens

    def path(self, source: str, key: str) -> Path:
        return entry_path(self._folder, source, key)

    def free_bytes(self) -> int:
        with self._catalogue.blamed():
            return max(shutil.disk_usage(self._folder).free - RESERVE_BYTES, 0)

    def describe_room(self) -> str:
        free = readable_bytes(shutil.disk_usage(self._folder).free)
        return f"the disk has {free} free, and a store always leaves {readable_bytes(RESERVE_BYTES)}"

    def hold_spare_room(self) -> None:
        with suppress(OSError):
            is_held = self._spare.exists() and self._spare.stat().st_size == _SPARE_BYTES
            if not is_held and shutil.disk_usage(self._folder).free > 1.5 * _SPARE_BYTES:
                self._spare.write_bytes(os.urandom(_SPARE_BYTES))  # a file system could compress zeros away

    def release_spare_room(self) -> None:
        self._spare.unlink(missing_ok=True)

    def usage(self) -> tuple[int, int]:
        """Bytes of inline documents' entries, and of indexed ones'."""
        (inline,), (kept,) = self._catalogue.query("SELECT bytes FROM usage ORDER BY kept")
        return inline, kept

    def records(self, keys: Sequence[str]) -> list[Record]:
        return [Record(*row) for row in self._catalogue.lookup("SELECT * FROM entries WHERE key IN", keys)]

    def read_packed(self, records: Sequence[Record]) -> Iterator[tuple[Record, memoryview]]:
        for record in records:
            self._note_use(record)
        return read_packed(self._folder, records)

    def read(self, record: Record, parse: Callable[[Callable[[memoryview], None]], R]) -> R | None:
        """`parse` is given a function that fills a buffer with the file's next bytes. None if the file is damaged."""
        self._note_use(record)
        state = xxh3_128()

        def fill(buffer: memoryview) -> None:
            state.update(buffer[: file.readinto(buffer)])

        # A writer may also have evicted the file by now.
        with suppress(OSError, ValueError), self.path(record.source, record.key).open("rb") as file:
            parsed = parse(fill)
            return parsed if state.hexdigest() == record.checksum and not file.read(1) else None
        return None

    def is_intact(self, record: Record) -> bool:
        def read_all(fill: Callable[[memoryview], None]) -> bool:
            fill(memoryview(bytearray(record.bytes)))
            return True

        return bool(self.read(record, read_all) if record.pack is None else list(self.read_packed([record])))

    def write(self, blobs: Sequence[Blob], must_write: bool) -> None:
        """A query does not wait long to cache what it built, and caches nothing in a read-only store."""
        if not self.keeps_visual_tokens():
            blobs = [blob for blob in blobs if blob.kind != "visual"]
        if blobs and must_write:
            self._write(blobs, patient=True)
        elif blobs and not self._catalogue.read_only:
            with suppress(BusyError):
                self._write(blobs, patient=False)

    def _write(self, blobs: Sequence[Blob], patient: bool) -> None:
        """Files are not synced: after a power cut a torn one fails its checksum and is built again."""
        packed = list({blob.key: blob for blob in blobs if is_packed(blob)}.values())
        staged = [(blob, self.staging / f"{blob.source}-{uuid.uuid4().hex}") for blob in blobs if not is_packed(blob)]
        now = time.time()
        records = [Record(b.key, b.source, b.size, checksum(b.parts), b.kept, now, b.kind) for b in blobs]
        try:
            with self._catalogue.blamed():
                self.staging.mkdir(exist_ok=True)
                for blob, partial in staged:
                    with partial.open("wb") as file:
                        file.writelines(blob.parts)
            # Under the write lock, so that a file and its row come from the same writer.
            with self._catalogue.transaction(patient) as connection:
                for blob, partial in staged:
                    source_folder(self._folder, blob.source).mkdir(parents=True, exist_ok=True)
                    with suppress(FileNotFoundError):  # another process deleted the document meanwhile
                        partial.replace(self.path(blob.source, blob.key))
                self._put_rows(connection, records, packed)
                read_at, self._read_at = self._read_at, {}
                connection.executemany(
                    "UPDATE entries SET used = ? WHERE key = ?", [(at, key) for key, at in list(read_at.items())]
                )
                self._evict(connection)
        finally:
            for _, partial in staged:
                partial.unlink(missing_ok=True)

    def _put_rows(self, connection: sqlite3.Connection, records: list[Record], packed: list[Blob]) -> None:
        earlier = {record.pack for record in self.records([blob.key for blob in packed]) if record.pack}
        places = write_packed(self._folder, connection, packed) if packed else {}
        connection.executemany(
            """INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
               bytes = excluded.bytes, checksum = excluded.checksum, kept = MAX(kept, excluded.kept),
               used = excluded.used, pack = excluded.pack, start = excluded.start""",
            [(*record[:-2], *places.get(record.key, (None, None))) for record in records],
        )
        repack(self._folder, connection, earlier)

    def remove(self, connection: sqlite3.Connection, records: Sequence[Record]) -> None:
        connection.executemany("DELETE FROM entries WHERE key = ?", [(record.key,) for record in records])
        for record in records:
            if record.pack is None:
                remove_entry_file(self._folder, record.source, record.key)
        repack(self._folder, connection, {record.pack for record in records if record.pack})

    def purge(self, connection: sqlite3.Connection, sources: Collection[str]) -> None:
        """Files go before the commit: if it never comes, the documents are whole and these are built again."""
        if not sources:
            return
        next_pack(self._folder, connection)
        rows = self._catalogue.lookup("SELECT * FROM entries WHERE source IN", list(sources))
        self.remove(connection, [Record(*row) for row in rows])
        for source in sources:
            self.remove_source(source)

    def remove_source(self, source: str) -> None:
        """Its own files, with or without rows."""
        with suppress(FileNotFoundError):
            shutil.rmtree(source_folder(self._folder, source))
        for partial in self.staging.glob(f"{source}-*"):
            partial.unlink(missing_ok=True)

    def _note_use(self, record: Record) -> None:
        """It is recorded with the next write, so that a query never writes."""
        if len(self._read_at) < 100_000:
            self._read_at[record.key] = time.time()

    def _evict(self, connection: sqlite3.Connection) -> None:
        """Least recently used first, and inline documents' before any indexed one's."""
        inline, kept = self.usage()
        room = inline + kept + self.free_bytes()
        inline_excess = inline - min(room * _INLINE_SHARE, _INLINE_BYTES)
        excess = inline + kept - (room if self.quota is None else self.quota)
        evicted = []
        for row in connection.execute("SELECT * FROM entries ORDER BY kept, used"):
            record = Record(*row)
            if excess <= 0 and (record.kept or inline_excess <= 0):
                break
            evicted.append(record)
            excess -= record.bytes
            inline_excess -= record.bytes
        self.remove(connection, evicted)
