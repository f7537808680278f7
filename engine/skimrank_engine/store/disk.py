"""Derived tensors as safetensors files, a folder for each source. Any of them can be lost and built again."""

import mmap
import shutil
import sqlite3
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from ..errors import StoreError, blame
from .catalogue import Catalogue

# Left free for the catalogue and for everything else on the disk.
RESERVE_BYTES = 256 << 20
# The share of the disk's room that documents sent inline with a query may take, and the most in any case.
_INLINE_SHARE, _INLINE_BYTES = 0.1, 16 << 30


class Blob(NamedTuple):
    key: str
    source: str
    data: bytes
    kept: bool


class Disk:
    def __init__(self, folder: Path, catalogue: Catalogue, quota: int | None) -> None:
        self.root, self._folder, self._catalogue, self.quota = folder / "entries", folder, catalogue, quota
        self.staging = folder / "partial"
        self._read_at: dict[str, float] = {}

    def source_folder(self, source: str) -> Path:
        return self.root / source[:2] / source

    def path(self, source: str, key: str) -> Path:
        return self.source_folder(source) / f"{key}.safetensors"

    def free_bytes(self) -> int:
        return max(shutil.disk_usage(self._folder).free - RESERVE_BYTES, 0)

    def usage(self) -> tuple[int, int]:
        """Bytes of inline documents' entries, and of indexed ones'."""
        (inline,), (kept,) = self._catalogue.query("SELECT bytes FROM usage ORDER BY kept")
        return inline, kept

    def records(self, keys: Sequence[str]) -> list[tuple[str, str, str]]:
        return self._catalogue.lookup("SELECT key, source, checksum FROM entries WHERE key IN", keys)

    def is_intact(self, key: str, source: str, expected: str) -> bool:
        if len(self._read_at) < 100_000:  # recorded with the next write, so that a query never writes
            self._read_at[key] = time.time()
        try:
            with (
                self.path(source, key).open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
            ):
                return xxh3_128_hexdigest(data) == expected
        except (OSError, ValueError):  # an empty file cannot be mapped
            return False

    def write(self, blobs: Sequence[Blob]) -> None:
        """Files are not synced: after a power cut a torn one fails its checksum and is built again."""
        staged = [(blob, self.staging / f"{blob.source}-{uuid.uuid4().hex}") for blob in blobs]
        rows = [
            (blob.key, blob.source, len(blob.data), xxh3_128_hexdigest(blob.data), blob.kept, time.time())
            for blob in blobs
        ]
        try:
            with blame(self._catalogue.name, OSError, as_error=StoreError):
                self.staging.mkdir(exist_ok=True)
                for blob, partial in staged:
                    partial.write_bytes(blob.data)
            # Under the write lock, so that a file and its row come from the same writer.
            with self._catalogue.transaction() as connection:
                for blob, partial in staged:
                    self.source_folder(blob.source).mkdir(parents=True, exist_ok=True)
                    with suppress(FileNotFoundError):  # another process deleted the document meanwhile
                        partial.replace(self.path(blob.source, blob.key))
                connection.executemany(
                    """INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET bytes = excluded.bytes,
                       checksum = excluded.checksum, kept = MAX(kept, excluded.kept), used = excluded.used""",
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
            self.path(source, key).unlink(missing_ok=True)
            with suppress(OSError):  # it still holds other entries
                self.source_folder(source).rmdir()

    def remove_source(self, source: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.source_folder(source))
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
