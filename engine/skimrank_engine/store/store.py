"""Adding and deleting documents. It needs no model."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from sqlite3 import Connection

from ..documents.source import Source
from ..errors import SkimrankError, UnknownIdError, listed
from .catalogue import Catalogue
from .disk import Disk

_UNSTORABLE = re.compile(r"[\x00-\x1f\ud800-\udfff]")


def check_ids(ids: Iterable[object]) -> None:
    for id_ in ids:
        if not isinstance(id_, str) or not id_ or _UNSTORABLE.search(id_):
            raise SkimrankError(f"id {id_!r}: an id is a non-empty str with no control characters")


class Store:
    def __init__(self, folder: str | Path | None, quota: int | None = None) -> None:
        self.folder = None if folder is None else Path(folder).expanduser().absolute()
        self.catalogue = Catalogue(self.folder)
        self.disk = Disk(self.folder, self.catalogue, quota) if self.folder else None

    def sources_of(self, ids: Sequence[str]) -> list[str]:
        if isinstance(ids, str):
            raise SkimrankError("ids must be a list of str, not one str")
        check_ids(ids)
        known = self.catalogue.sources_of(ids)
        if unknown := [id_ for id_ in ids if id_ not in known]:
            raise UnknownIdError(f"unknown id: {listed(unknown)}")
        return [known[id_] for id_ in ids]

    def add(
        self, documents: Sequence[tuple[str, Source]], recipe: str, layouts: Iterable[tuple[str, bytes]]
    ) -> set[str]:
        """Durable on return. Returns the sources that these documents replaced, which are now gone."""
        with self.catalogue.transaction() as connection:
            replaced = self.catalogue.sources_of([id_ for id_, _ in documents]).values()
            self.catalogue.put_documents(connection, documents)
            self.catalogue.put_layouts(connection, recipe, layouts)
            gone = self._purge(connection, replaced)
        if gone:
            self.catalogue.scrub()
        return gone

    def delete(self, ids: Sequence[str]) -> set[str]:
        """All or none. Returns the sources that are now gone: those that no other id shares."""
        with self.catalogue.transaction() as connection:
            sources = self.sources_of(ids)
            connection.executemany("DELETE FROM documents WHERE id = ?", [(id_,) for id_ in ids])
            gone = self._purge(connection, sources)
        self.catalogue.scrub()
        return gone

    def discard(self, sources: Iterable[str]) -> set[str]:
        """Removes what was derived from those of these sources that have no id."""
        with self.catalogue.transaction() as connection:
            return self._purge(connection, sources)

    def _purge(self, connection: Connection, sources: Iterable[str]) -> set[str]:
        sources = list(sources)
        gone = set(sources) - self.catalogue.referenced(sources)
        for table in ("items", "layouts", "entries"):
            connection.executemany(f"DELETE FROM {table} WHERE source = ?", [(source,) for source in gone])
        # Files go before the commit: if it never comes, the document is whole and they are built again.
        for source in gone:
            if self.disk:
                self.disk.remove_source(source)
        return gone
