"""The store's SQLite database: ids, their sources, and a record of all that is derived from them."""

import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

from ..documents.source import Item, Source
from ..errors import StoreError
from .database import Database
from .formats import FACTS_FORMAT
from .origins import Held, Origin, OriginRow

_SHORT_LAYOUT_BYTES = 16 << 10

# A source, one of its pages or None for all, and that layout.
LayoutRow: TypeAlias = tuple[str, int | None, bytes]


class Catalogue(Database):
    def sources_of(self, ids: Sequence[str]) -> dict[str, str]:
        return dict(self.lookup("SELECT id, source FROM documents WHERE id IN", ids))

    def held(self, ids: Sequence[str]) -> dict[str, Held]:
        sources = self.sources_of(ids)
        origins = defaultdict(set)
        with_origins = list(sources) if self.format > 1 else []
        for id_, path, row in self.lookup("SELECT id, path, row FROM origins WHERE id IN", with_origins):
            origins[id_].add(Origin(path, row))
        return {id_: Held(source, frozenset(origins[id_])) for id_, source in sources.items()}

    def ids_from(self, origins: Sequence[Origin]) -> dict[Origin, list[str]]:
        sql = "SELECT id FROM origins WHERE path = ? AND row = ?"
        return {origin: [id_ for (id_,) in rows] for origin in origins if (rows := self.query(sql, *origin))}

    def origins_between(self, after: OriginRow, before: bytes) -> list[OriginRow]:
        """The first thousand that follow `after` and whose path is less than `before`, in order."""
        sql = "SELECT * FROM origins WHERE (path, row, id) > (?, ?, ?) AND path < ? ORDER BY 1, 2, 3 LIMIT 1000"
        return self.query(sql, *after, before)

    def ids_between(self, after: str, before: str) -> list[str]:
        """The first thousand, in order."""
        sql = "SELECT id FROM documents WHERE id > ? AND id < ? ORDER BY id LIMIT 1000"
        return [id_ for (id_,) in self.query(sql, after, before)]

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

    def layouts(self, sources: Sequence[str], recipe: str) -> Iterator[tuple[str, bytes | None]]:
        """Each source's, or None. Long ones are read only as they are asked for."""
        sql = f"SELECT source, CASE WHEN length(data) <= {_SHORT_LAYOUT_BYTES} THEN data END FROM layouts"
        found = dict(self.lookup(f"{sql} WHERE recipe = ? AND source IN", sources, recipe))
        for source in sources:
            packed = found.get(source)
            if packed is None and source in found:
                rows = self.query("SELECT data FROM layouts WHERE recipe = ? AND source = ?", recipe, source)
                packed = rows[0][0] if rows else None
            yield source, packed and _unpacked(packed)

    def page_layout(self, source: str, recipe: str, page: int) -> bytes | None:
        rows = self.query("SELECT data FROM layouts WHERE recipe = ? AND source = ?", _recipe_of(recipe, page), source)
        return _unpacked(rows[0][0]) if rows else None

    def put_layouts(self, connection: sqlite3.Connection, recipe: str, layouts: Iterable[LayoutRow]) -> None:
        sql = "INSERT OR REPLACE INTO layouts SELECT ?, ?, ? WHERE EXISTS (SELECT 1 FROM documents WHERE source = ?)"
        rows = [(source, _recipe_of(recipe, page), _packed(data), source) for source, page, data in layouts]
        connection.executemany(sql, rows)

    def cache_layouts(self, recipe: str, layouts: Iterable[LayoutRow]) -> None:
        """For a query, which goes on if the store is busy, full or read-only."""
        with suppress(StoreError), self.transaction(patient=False) as connection:
            self.put_layouts(connection, recipe, layouts)

    def put_documents(self, connection: sqlite3.Connection, documents: Sequence[tuple[str, Source]]) -> None:
        connection.executemany("INSERT OR REPLACE INTO documents VALUES (?, ?)", [(id_, s.key) for id_, s in documents])
        for key, source in {source.key: source for _, source in documents}.items():
            # Indexing a document again also mends its stored copy.
            if self.source(key) is None:
                rows = [(key, position, kind, _packed(data)) for position, (kind, data) in enumerate(source.items)]
                connection.execute("DELETE FROM items WHERE source = ?", (key,))
                connection.executemany("INSERT INTO items VALUES (?, ?, ?, ?)", rows)
                connection.execute("INSERT OR IGNORE INTO unread VALUES (?)", (key,))
            connection.execute("UPDATE entries SET kept = 1 WHERE source = ? AND +kept = 0", (key,))

    def facts(self) -> dict[str, str]:
        """The few things that a store remembers about itself."""
        return dict(self.query("SELECT name, value FROM facts")) if self.format >= FACTS_FORMAT else {}

    def put_facts(self, facts: Mapping[str, str]) -> None:
        if facts.items() - self.facts().items():
            with self.transaction() as connection:
                connection.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", facts.items())

    def readout_revisions(self) -> dict[str, int]:
        """A store that is rebuilt counts from 1 again, so its revisions are set apart from the old one's."""
        revisions = self.query("SELECT key, revision FROM readouts")
        return {key: (self.generation << 32) + revision for key, revision in revisions}

    def readout(self, key: str) -> bytes | None:
        return next((_unpacked(data) for (data,) in self.query("SELECT data FROM readouts WHERE key = ?", key)), None)

    def put_readout(self, key: str, data: bytes) -> None:
        with self.transaction() as connection:
            connection.execute("INSERT OR REPLACE INTO readouts (key, data) VALUES (?, ?)", (key, _packed(data)))


def _recipe_of(recipe: str, page: int | None) -> str:
    return recipe if page is None else f"{recipe}/{page}"


def _packed(data: bytes) -> bytes:
    """zlib's stream carries a checksum, which SQLite's pages do not."""
    return zlib.compress(data, 1)


def _unpacked(data: bytes) -> bytes | None:
    try:
        return zlib.decompress(data)
    except (zlib.error, TypeError):
        return None
