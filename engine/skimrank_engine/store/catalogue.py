"""The store's SQLite database: ids, their sources, and a record of all that is derived from them."""

import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..documents.source import Item, Source
from ..errors import StoreError, blame

FORMAT = 1
CATALOGUE = "catalogue.sqlite"

_SCHEMA = (
    "CREATE TABLE documents (id TEXT PRIMARY KEY, source TEXT NOT NULL) WITHOUT ROWID",
    "CREATE INDEX documents_by_source ON documents (source)",
    "CREATE TABLE items (source TEXT, position INTEGER, kind TEXT, data BLOB, PRIMARY KEY (source, position))",
    "CREATE TABLE layouts (source TEXT, recipe TEXT, data BLOB, PRIMARY KEY (source, recipe))",
    "CREATE TABLE readouts (revision INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT UNIQUE, data BLOB)",
    # `kept` is 1 for entries of indexed documents, and 0 for those of documents that came inline with a query.
    """CREATE TABLE entries (key TEXT PRIMARY KEY, source TEXT, bytes INTEGER, checksum TEXT, kept INTEGER, used REAL)
       WITHOUT ROWID""",
    "CREATE INDEX entries_by_source ON entries (source)",
    "CREATE INDEX entries_by_age ON entries (kept, used)",
    # Running totals, so that checking a quota does not scan the entries.
    "CREATE TABLE usage (kept INTEGER PRIMARY KEY, bytes INTEGER)",
    "INSERT INTO usage VALUES (0, 0), (1, 0)",
    """CREATE TRIGGER entry_added AFTER INSERT ON entries
       BEGIN UPDATE usage SET bytes = bytes + new.bytes WHERE kept = new.kept; END""",
    """CREATE TRIGGER entry_removed AFTER DELETE ON entries
       BEGIN UPDATE usage SET bytes = bytes - old.bytes WHERE kept = old.kept; END""",
    """CREATE TRIGGER entry_changed AFTER UPDATE OF bytes, kept ON entries
       BEGIN UPDATE usage SET bytes = bytes - old.bytes WHERE kept = old.kept;
             UPDATE usage SET bytes = bytes + new.bytes WHERE kept = new.kept; END""",
    f"PRAGMA user_version = {FORMAT}",
)
_KEYS_PER_QUERY = 900


class Catalogue:
    def __init__(self, folder: Path | None) -> None:
        self.name = "the temporary store" if folder is None else f"store {folder}"
        self._lock = threading.RLock()
        with self._guarded():
            if folder is not None:
                folder.mkdir(parents=True, exist_ok=True)
            # With an empty name, SQLite keeps a few megabytes in memory and spills to a file that it removes itself.
            path = "" if folder is None else folder / CATALOGUE
            self._connection = sqlite3.connect(path, timeout=120, isolation_level=None, check_same_thread=False)
            ((version,),) = self.query("PRAGMA user_version")
            if version > FORMAT:
                raise StoreError(
                    f"{self.name} has format {version}, and this skimrank reads up to {FORMAT}; upgrade it"
                )
            self.query("PRAGMA synchronous = FULL")
            self.query("PRAGMA secure_delete = ON")
            if not version:
                self._create(folder)

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def query(self, sql: str, *values: object) -> list[Any]:
        with self._guarded():
            return self._connection.execute(sql, values).fetchall()

    def lookup(self, sql: str, keys: Sequence[str], *values: object) -> list[Any]:
        """For a query that ends in `IN`."""
        chunks = [keys[first : first + _KEYS_PER_QUERY] for first in range(0, len(keys), _KEYS_PER_QUERY)]
        return [row for chunk in chunks for row in self.query(f"{sql} ({','.join('?' * len(chunk))})", *values, *chunk)]

    def paged(self, sql: str) -> Iterator[Any]:
        """For a query that is ordered by its first column and starts after `?`. It holds no lock between pages."""
        rows: list[Any] = [("",)]
        while rows := self.query(f"{sql} LIMIT 1000", rows[-1][0]):
            yield from rows

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._guarded(), self._connection:
            # Taking the write lock first makes a second writer wait here instead of failing midway.
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection

    def sources_of(self, ids: Sequence[str]) -> dict[str, str]:
        return dict(self.lookup("SELECT id, source FROM documents WHERE id IN", ids))

    def documents(self) -> Iterator[tuple[str, str]]:
        """Every id with its source's key."""
        return self.paged("SELECT id, source FROM documents WHERE id > ? ORDER BY id")

    def count(self) -> int:
        return int(self.query("SELECT COUNT(*) FROM documents")[0][0])

    def referenced(self, sources: Sequence[str]) -> set[str]:
        return {source for (source,) in self.lookup("SELECT DISTINCT source FROM documents WHERE source IN", sources)}

    def source(self, key: str) -> Source | None:
        """None if it is gone or damaged. Its key is its checksum."""
        rows = self.query("SELECT kind, data FROM items WHERE source = ? ORDER BY position", key)
        items = [Item(kind, data) for kind, packed in rows if (data := _unpacked(packed)) is not None]
        source = Source(tuple(items))
        return source if source.key == key else None

    def layouts(self, sources: Sequence[str], recipe: str) -> dict[str, bytes]:
        rows = self.lookup("SELECT source, data FROM layouts WHERE recipe = ? AND source IN", sources, recipe)
        return {source: data for source, packed in rows if (data := _unpacked(packed)) is not None}

    def put_layouts(self, connection: sqlite3.Connection, recipe: str, layouts: Iterable[tuple[str, bytes]]) -> None:
        sql = "INSERT OR REPLACE INTO layouts SELECT ?, ?, ? WHERE EXISTS (SELECT 1 FROM documents WHERE source = ?)"
        connection.executemany(sql, [(source, recipe, _packed(data), source) for source, data in layouts])

    def put_documents(self, connection: sqlite3.Connection, documents: Sequence[tuple[str, Source]]) -> None:
        connection.executemany("INSERT OR REPLACE INTO documents VALUES (?, ?)", [(id_, s.key) for id_, s in documents])
        for key, source in {source.key: source for _, source in documents}.items():
            # Indexing a document again also mends its stored copy.
            if self.source(key) is None:
                rows = [(key, position, kind, _packed(data)) for position, (kind, data) in enumerate(source.items)]
                connection.execute("DELETE FROM items WHERE source = ?", (key,))
                connection.executemany("INSERT INTO items VALUES (?, ?, ?, ?)", rows)
            connection.execute("UPDATE entries SET kept = 1 WHERE source = ? AND +kept = 0", (key,))

    def readout_revisions(self) -> dict[str, int]:
        return dict(self.query("SELECT key, revision FROM readouts"))

    def readout(self, key: str) -> bytes | None:
        return next((_unpacked(data) for (data,) in self.query("SELECT data FROM readouts WHERE key = ?", key)), None)

    def put_readout(self, key: str, data: bytes) -> None:
        with self.transaction() as connection:
            connection.execute("INSERT OR REPLACE INTO readouts (key, data) VALUES (?, ?)", (key, _packed(data)))

    def scrub(self) -> None:
        """Deleted rows are zeroed in the database, but older copies of their pages stay in the log until this."""
        self.query("PRAGMA wal_checkpoint(TRUNCATE)")

    def _create(self, folder: Path | None) -> None:
        from filelock import FileLock

        # SQLite does not wait for another process while it changes the journal mode.
        with self._lock if folder is None else FileLock(folder / "create.lock"):
            self.query("PRAGMA journal_mode = WAL")
            with self.transaction() as connection:
                if self.query("PRAGMA user_version") == [(0,)]:
                    for statement in _SCHEMA:
                        connection.execute(statement)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock, blame(self.name, sqlite3.Error, OSError, as_error=StoreError):
            yield


def _packed(data: bytes) -> bytes:
    """zlib's stream carries a checksum, which SQLite's pages do not."""
    return zlib.compress(data, 1)


def _unpacked(data: bytes) -> bytes | None:
    try:
        return zlib.decompress(data)
    except (zlib.error, TypeError):
        return None
