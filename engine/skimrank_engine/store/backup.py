"""A copy of a store as it was at one moment, made while others read and write it."""

import shutil
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from ..base.streams import progress_bar
from ..errors import StoreError, blame, printable
from .connections import Reader
from .formats import CATALOGUE, PACK_FORMAT, SHARDS_RECORD, entry_path, format_of, pack_path
from .records import Record
from .store import require_store


@dataclass
class Backup:
    documents: int = 0
    entries: int = 0
    bytes: int = 0


def back_up(store: str | Path, target: str | Path, derived: bool = True) -> Backup:
    """`target` appears only once it is whole. The store is only read, so an older one keeps its format."""
    require_store(store)
    store = Path(store).expanduser().resolve()
    target = Path(target).expanduser().resolve()
    partial = target.with_name(f"{target.name}.partial-{uuid.uuid4().hex[:8]}")
    backup = Backup()
    with blame(f"backup of store {store} to {target}", OSError, sqlite3.Error, as_error=StoreError):
        if target.is_relative_to(store) or (target.exists() and (target.is_file() or any(target.iterdir()))):
            raise StoreError(f"{printable(target)}: a backup needs a new or empty folder, outside the store")
        partial.mkdir(parents=True)
        try:
            shutil.copymode(store, partial)  # a private store's copy is private too
            partial.chmod(partial.stat().st_mode | 0o700)
            for folder in _stores_in(store, partial):
                _copy_store(folder, partial / folder.relative_to(store), derived, backup)
            partial.replace(target)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return backup


def _stores_in(store: Path, copy: Path) -> Iterator[Path]:
    """A sharded folder has one for each shard that has started."""
    if (store / CATALOGUE).exists():
        yield store
        return
    shutil.copyfile(store / SHARDS_RECORD, copy / SHARDS_RECORD)
    for shard in filter(Path.is_dir, store.iterdir()):
        (copy / shard.name).mkdir()
        if (shard / CATALOGUE).exists():
            yield shard


def _copy_store(store: Path, copy: Path, derived: bool, backup: Backup) -> None:
    with closing(sqlite3.connect(copy / CATALOGUE)) as catalogue:
        _copy_catalogue(store, catalogue)
        with catalogue:
            catalogue.execute("DELETE FROM entries WHERE kept = 0 OR ?", (not derived,))
            _copy_entries(store, copy, catalogue)
        ((documents,),) = catalogue.execute("SELECT COUNT(*) FROM documents")
        ((entries, size),) = catalogue.execute("SELECT COUNT(*), COALESCE(SUM(bytes), 0) FROM entries")
    backup.documents += documents
    backup.entries += entries
    backup.bytes += size + (copy / CATALOGUE).stat().st_size


def _copy_catalogue(store: Path, catalogue: sqlite3.Connection) -> None:
    """In one step, which is one read transaction and holds up no writer."""
    with closing(Reader(store / CATALOGUE, f"store {printable(store)}")) as reader:
        reader.connection().backup(catalogue)
        if not reader.is_current():
            raise StoreError(f"store {printable(store)} changed in a way that this mount cannot follow; try again")


def _copy_entries(store: Path, copy: Path, catalogue: sqlite3.Connection) -> None:
    """A file that has changed or gone since the catalogue was copied is left out, and is built again when needed."""

    def file_of(record: Record) -> Path:
        return entry_path(Path(), record.source, record.key) if record.pack is None else pack_path(Path(), record.pack)

    order = "pack, source" if format_of(catalogue) >= PACK_FORMAT else "source"
    ((count,),) = catalogue.execute("SELECT COUNT(*) FROM entries")
    records = (Record(*row) for row in catalogue.execute(f"SELECT * FROM entries ORDER BY {order}"))
    lost = []
    with progress_bar("copying", count, "entries") as bar:
        for file, group in groupby(records, key=file_of):
            own = list(group)
            if not _copy_file(store / file, copy / file, own):
                lost += [(record.key,) for record in own]
            bar.update(len(own))
    catalogue.executemany("DELETE FROM entries WHERE key = ?", lost)


def _copy_file(original: Path, copy: Path, records: list[Record]) -> bool:
    try:
        data = memoryview(original.read_bytes())
    except FileNotFoundError:
        return False
    if not all(record.matches(record.cut_from(data)) for record in records):
        return False
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_bytes(data)
    return True
