"""Files that hold several small entries end to end. In a file and a folder each, they would waste a third of the disk.

A pack is small, so removing an entry writes the others again. That frees its room at once, and leaves no trace.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from sqlite3 import Connection

from ..base.streams import batches
from .connections import is_full_disk
from .formats import pack_path
from .records import Blob, Record

PACK_BYTES = 256 << 10
_OPEN_AT_ONCE = 64


def is_packed(blob: Blob) -> bool:
    return blob.is_code and blob.size <= PACK_BYTES // 2


def read_packed(store: Path, records: Sequence[Record]) -> Iterator[tuple[Record, memoryview]]:
    """Those that are intact. The system is told of the reads before any is waited for, so that they overlap."""
    for group in batches(records, lambda _: 1, _OPEN_AT_ONCE):
        read = []
        with ExitStack() as stack:
            files = dict(_opened(stack, store, {record.pack or 0 for record in group}))
            places = [(record, files[record.pack], record.start or 0) for record in group if record.pack in files]
            if hasattr(os, "posix_fadvise"):
                for record, file, start in places:
                    with suppress(OSError):
                        os.posix_fadvise(file, start, record.bytes, os.POSIX_FADV_WILLNEED)
            for record, file, start in places:
                with suppress(OSError):
                    read.append((record, memoryview(os.pread(file, record.bytes, start))))
        yield from ((record, data) for record, data in read if record.matches(data))


def write_packed(store: Path, connection: Connection, blobs: Sequence[Blob]) -> dict[str, tuple[int, int]]:
    """Each one's pack and start."""
    places = {}
    for pack, group in enumerate(batches(blobs, lambda blob: blob.size, PACK_BYTES), next_pack(store, connection)):
        path = pack_path(store, pack)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            for blob in group:
                places[blob.key] = pack, file.tell()
                file.writelines(blob.parts)
    return places


def next_pack(store: Path, connection: Connection) -> int:
    """Packs are written in order under the write lock, so this removes any that a killed writer left without rows."""
    ((first,),) = connection.execute("SELECT COALESCE(MAX(pack), 0) + 1 FROM entries WHERE pack IS NOT NULL").fetchall()
    with suppress(FileNotFoundError):
        for pack in count(first):
            pack_path(store, pack).unlink()
    return int(first)


def repack(store: Path, connection: Connection, packs: Iterable[int]) -> None:
    """Leaves in these only what still has a row. If the commit never comes, those entries are built again."""
    for pack in packs:
        path = pack_path(store, pack)
        partial = path.with_suffix(".partial")
        records = [Record(*row) for row in connection.execute("SELECT * FROM entries WHERE pack = ?", (pack,))]
        starts = _rewritten(path, partial, list(read_packed(store, records)))
        partial.unlink(missing_ok=True)
        if not starts:
            path.unlink(missing_ok=True)
        connection.executemany("UPDATE entries SET start = ? WHERE key = ?", [(at, key) for key, at in starts.items()])
        lost = [(record.key,) for record in records if record.key not in starts]
        connection.executemany("DELETE FROM entries WHERE key = ?", lost)


def _rewritten(path: Path, partial: Path, entries: list[tuple[Record, memoryview]]) -> dict[str, int]:
    """Each one's new start. On a full disk they are given up, since deleting must work there."""
    starts = {}
    try:
        if entries:
            with partial.open("wb") as file:
                for record, data in entries:
                    starts[record.key] = file.tell()
                    file.write(data)
            partial.replace(path)
    except OSError as error:
        if not is_full_disk(error):
            raise
        return {}
    return starts


def _opened(stack: ExitStack, store: Path, packs: Iterable[int]) -> Iterator[tuple[int, int]]:
    for pack in packs:
        with suppress(OSError):  # a writer may have removed it by now
            file = os.open(pack_path(store, pack), os.O_RDONLY)
            stack.callback(os.close, file)
            yield pack, file
