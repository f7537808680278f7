"""Derived tensors as safetensors files, a folder for each source. Any of them can be lost and built again."""

import os
import shutil
import sqlite3
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from xxhash import xxh3_128

from ..errors import readable_bytes
from .catalogue import Catalogue
from .database import BusyError
from .formats import ENTRIES, entry_kind, entry_path, remove_entry_file, source_folder

R = TypeVar("R")

# Left free for the catalogue and for everything else on the disk.
RESERVE_BYTES = 256 << 20
# The share of the disk's room that documents sent inline with a query may take, and the most in any case.
_INLINE_SHARE, _INLINE_BYTES = 0.1, 16 << 30
# Deleting needs a little room for SQLite's log. A file holds that room, in case something else fills the disk.
_SPARE_BYTES = 1 << 20


class Blob(NamedTuple):
    key: str
    source: str
    parts: Sequence[memoryview]  # of the file, its header first
    kept: bool


class Record(NamedTuple):
    key: str
    source: str
    checksum: str
    bytes: int


class Disk:
    def __init__(self, folder: Path, catalogue: Catalogue, quota: int | None) -> None:
        self.root, self._folder, self._catalogue, self.quota = folder / ENTRIES, folder, catalogue, quota
        self.staging = folder / "partial"
        self._spare = folder / "spare"
        self._read_at: dict[str, float] = {}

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
        rows = self._catalogue.lookup("SELECT key, source, checksum, bytes FROM entries WHERE key IN", keys)
        return list(map(Record._make, rows))

    def read(self, record: Record, parse: Callable[[Callable[[memoryview], None]], R]) -> R | None:
        """`parse` is given a function that fills a buffer with the file's next bytes. None if the file is damaged."""
        if len(self._read_at) < 100_000:  # recorded with the next write, so that a query never writes
            self._read_at[record.key] = time.time()
        checksum = xxh3_128()

        def fill(buffer: memoryview) -> None:
            checksum.update(buffer[: file.readinto(buffer)])

        # A writer may also have evicted the file by now.
        with suppress(OSError, ValueError), self.path(record.source, record.key).open("rb") as file:
            parsed = parse(fill)
            return parsed if checksum.hexdigest() == record.checksum and not file.read(1) else None
        return None

    def is_intact(self, record: Record) -> bool:
        def read_all(fill: Callable[[memoryview], None]) -> bool:
            fill(memoryview(bytearray(record.bytes)))
            return True

        return bool(self.read(record, read_all))

    def write(self, blobs: Sequence[Blob], must_write: bool) -> None:
        """A query does not wait long to cache what it built, and caches nothing in a read-only store."""
        if must_write:
            self._write(blobs, patient=True)
        elif not self._catalogue.read_only:
            with suppress(BusyError):
                self._write(blobs, patient=False)

    def _write(self, blobs: Sequence[Blob], patient: bool) -> None:
        """Files are not synced: after a power cut a torn one fails its checksum and is built again."""
        staged = [(blob, self.staging / f"{blob.source}-{uuid.uuid4().hex}") for blob in blobs]
        now = time.time()
        rows = [
            (key, source, sum(map(len, parts)), _checksum(parts), kept, now, entry_kind(bytes(parts[0])))
            for key, source, parts, kept in blobs
        ]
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
                connection.executemany(
                    """INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, NULL, NULL) ON CONFLICT DO UPDATE SET
                       bytes = excluded.bytes, checksum = excluded.checksum, kept = MAX(kept, excluded.kept),
                       used = excluded.used""",
                    rows,
                )
                read_at, self._read_at = self._read_at, {}
                connection.executemany(
                    "UPDATE entries SET used = ? WHERE key = ?", [(at, key) for key, at in list(read_at.items())]
                )
                self._evict(connection)
        finally:
            for _, partial in staged:
                partial.unlink(missing_ok=True)

    def remove(self, connection: sqlite3.Connection, entries: Sequence[tuple[str, str]]) -> None:
        connection.executemany("DELETE FROM entries WHERE key = ?", [(key,) for key, _ in entries])
        for key, source in entries:
            remove_entry_file(self._folder, source, key)

    def remove_source(self, source: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(source_folder(self._folder, source))
        for partial in self.staging.glob(f"{source}-*"):
            partial.unlink(missing_ok=True)

    def _evict(self, connection: sqlite3.Connection) -> None:
        """Least recently used first, and inline documents' before any indexed one's."""
        inline, kept = self.usage()
        room = inline + kept + self.free_bytes()
        inline_excess = inline - min(room * _INLINE_SHARE, _INLINE_BYTES)
        excess = inline + kept - (room if self.quota is None else self.quota)
        evicted = []
        for key, source, size, is_kept in connection.execute(
            "SELECT key, source, bytes, kept FROM entries ORDER BY kept, used"
        ):
            if excess <= 0 and (is_kept or inline_excess <= 0):
                break
            evicted.append((key, source))
            excess, inline_excess = excess - size, inline_excess - size
        self.remove(connection, evicted)


def _checksum(parts: Sequence[memoryview]) -> str:
    state = xxh3_128()
    for part in parts:
        state.update(part)
    return state.hexdigest()
