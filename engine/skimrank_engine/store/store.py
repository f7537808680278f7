"""Adding and deleting documents. It needs no model."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection
from typing import Any, NamedTuple, TypeVar

from ..documents.source import Source
from ..errors import SkimrankError, StoreError, UnknownIdError, blame, listed, printable
from ..settings import check_range
from .catalogue import Catalogue, LayoutRow
from .counts import IndexCounts
from .database import DiskFullError
from .disk import Disk
from .formats import CATALOGUE, SHARDS_RECORD
from .hits import DiskFigures, Listed
from .origins import REMEDY, Held, Origin, clash
from .terms import PageTerms
from .text import TextIndex

R = TypeVar("R")

_UNSTORABLE = re.compile(r"[\x00-\x1f\ud800-\udfff]")


def check_ids(ids: Sequence[Any]) -> None:
    with suppress(TypeError):  # all at once, since a query waits for this
        if not _UNSTORABLE.search("".join(ids)) and all(ids):
            return
    for id_ in ids:
        if not isinstance(id_, str) or not id_ or _UNSTORABLE.search(id_):
            raise SkimrankError(f"id {id_!r}: an id is a non-empty str with no control characters")


def require_store(folder: str | Path) -> None:
    """For what only reads a store. Opening one would make it, and a mistyped name would look like an empty store."""
    if not any(Path(folder, mark).expanduser().is_file() for mark in (CATALOGUE, SHARDS_RECORD)):
        raise StoreError(f"{printable(folder)}: not a store; `skimrank index` makes one")


class Addition(NamedTuple):
    id: str
    source: Source
    origin: Origin | None  # None where the caller named the id
    pages: Sequence[PageTerms] | None = None  # None leaves its text to be read when it is first searched


class Added(NamedTuple):
    counts: IndexCounts
    refused: dict[str, str]  # by id, why
    gone: set[str]  # the sources that no id has any more


class Store:
    def __init__(
        self, folder: str | Path | None, quota: int | None = None, keep_visual_tokens: bool | None = None
    ) -> None:
        self.folder = None if folder is None else Path(folder).expanduser().absolute()
        if self.folder and _is_sharded(self.folder):
            raise StoreError(f"store {printable(self.folder)} is sharded; use `skimrank cluster`, or ClusterReranker")
        self.catalogue = Catalogue(self.folder)
        self.text = TextIndex(self.catalogue, self.folder)
        self.disk = Disk(self.folder, self.catalogue, quota, keep_visual_tokens) if self.folder else None
        if self.disk:
            self.disk.hold_spare_room()

    def sources_of(self, ids: Sequence[str]) -> list[str]:
        if isinstance(ids, str):
            raise SkimrankError("ids must be a list of str, not one str")
        check_ids(ids)
        known = self.catalogue.sources_of(ids)
        try:
            return list(map(known.__getitem__, ids))
        except KeyError:
            raise UnknownIdError(f"unknown id: {listed([id_ for id_ in ids if id_ not in known])}") from None

    def listing(self, after: str = "", limit: int = 1000, prefix: str = "") -> list[Listed]:
        """In the order of their ids, from the first that follows `after`."""
        check_ids([id_ for id_ in (after, prefix) if id_])
        check_range("limit", limit, 1)
        sql = "SELECT id FROM documents WHERE id > ? AND id >= ? ORDER BY id LIMIT ?"
        ids = [id_ for (id_,) in self.catalogue.query(sql, after, prefix, limit) if id_.startswith(prefix)]
        held = self.catalogue.held(ids)
        pages = self.text.page_counts([own.source for own in held.values()])
        return [
            Listed(id_, *pages[own.source], tuple(sorted(set(map(str, own.origins)))))
            for id_, own in sorted(held.items())
        ]

    def disk_figures(self) -> DiskFigures | None:
        """None for a temporary store. Its cost does not grow with the store."""
        if not self.disk:
            return None
        inline, indexed = self.disk.usage()
        return DiskFigures(self.catalogue.file_bytes(), indexed, inline, self.disk.free_bytes(), self.disk.quota)

    def add(self, additions: Sequence[Addition], recipe: str, layouts: Iterable[LayoutRow], replace: bool) -> Added:
        """Durable on return. Files are checked again here, since another process may have taken an id meanwhile."""
        catalogue = self.catalogue
        with catalogue.transaction() as connection:
            held = catalogue.held([addition.id for addition in additions])
            refused = {} if replace else _refusals(additions, held)
            accepted = [addition for addition in additions if addition.id not in refused]
            known = [addition for addition in accepted if addition.id in held]
            changed = [id_ for id_, source, *_ in known if source.key != held[id_].source]
            catalogue.put_documents(connection, [(id_, source) for id_, source, *_ in accepted])
            self.text.put(connection, {source.key: pages for _, source, _, pages in accepted if pages})
            catalogue.put_layouts(connection, recipe, layouts)
            connection.executemany("DELETE FROM origins WHERE id = ?", [(id_,) for id_ in changed])
            origins = [(*origin, id_) for id_, _, origin, _ in accepted if origin]
            connection.executemany("INSERT OR IGNORE INTO origins VALUES (?, ?, ?)", origins)
            unwanted = [source.key for id_, source, *_ in additions if id_ in refused]
            gone = self._purge(connection, [*(held[id_].source for id_ in changed), *unwanted])
        if gone:
            catalogue.scrub()
        counts = IndexCounts(
            added=len(accepted) - len(known), replaced=len(changed), unchanged=len(known) - len(changed)
        )
        return Added(counts, refused, gone)

    def delete(self, ids: Sequence[str]) -> set[str]:
        """All or none. Returns the sources that are now gone: those that no other id shares."""

        def delete_rows(overwrite: bool) -> set[str]:
            with self.catalogue.transaction(overwrite=overwrite) as connection:
                sources = self.sources_of(ids)
                for table in ("documents", "origins"):
                    connection.executemany(f"DELETE FROM {table} WHERE id = ?", [(id_,) for id_ in ids])
                return self._purge(connection, sources, overwrite)

        def remove_files(disk: Disk) -> None:
            deleted = Counter(self.sources_of(list(dict.fromkeys(ids))))
            for source, count in deleted.items():
                if self.catalogue.query("SELECT COUNT(*) FROM documents WHERE source = ?", source) == [(count,)]:
                    disk.remove_source(source)

        return self.free(delete_rows, remove_files)

    def free(self, delete_rows: Callable[[bool], R], remove_files: Callable[[Disk], None]) -> R:
        """Deleting rows takes room before it gives any. On a full disk, the files that would follow them go first.

        `delete_rows` is told whether to overwrite what it frees, which takes as much room again.
        """
        self.catalogue.require_writable()
        try:
            result = delete_rows(True)
        except DiskFullError:
            if not self.disk:
                raise
            with self.catalogue.blamed():
                remove_files(self.disk)
                self.disk.release_spare_room()
            try:
                result = delete_rows(True)
            except DiskFullError:
                self.catalogue.scrub()
                result = delete_rows(False)
        self.catalogue.shrink()
        self.text.sweep()
        if self.disk:
            self.disk.hold_spare_room()
        return result

    def discard(self, sources: Iterable[str]) -> set[str]:
        """Removes what was derived from those of these sources that have no id."""
        with self.catalogue.transaction() as connection:
            return self._purge(connection, sources)

    def _purge(self, connection: Connection, sources: Iterable[str], has_room: bool = True) -> set[str]:
        sources = list(sources)
        gone = set(sources) - self.catalogue.referenced(sources)
        for table in ("items", "layouts"):
            connection.executemany(f"DELETE FROM {table} WHERE source = ?", [(source,) for source in gone])
        self.text.remove(connection, list(gone), at_once=has_room)
        if self.disk:
            self.disk.purge(connection, gone)
        return gone


def _is_sharded(folder: Path) -> bool:
    with blame(f"store {folder}", OSError, as_error=StoreError):
        return (folder / SHARDS_RECORD).exists() and not (folder / CATALOGUE).exists()


def _refusals(additions: Sequence[Addition], held: dict[str, Held]) -> dict[str, str]:
    refused = {}
    for id_, source, origin, _ in additions:
        if origin and id_ in held and held[id_].source != source.key and (rival := held[id_].rival(origin)):
            refused[id_] = f"{clash(id_, rival, origin)}. {REMEDY}"
    return refused
