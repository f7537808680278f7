"""Searching the text of every stored page, and keeping that index in step with the documents."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from sqlite3 import Connection

from ..base.streams import ahead, batches, progress_bar
from ..documents.source import Source
from ..documents.workers import WORKERS, outcomes
from ..errors import SourceLostError
from .catalogue import Catalogue
from .database import Database, DiskFullError
from .formats import TEXT_FORMAT
from .hits import PageHit, Textless
from .postings import add_pages, best_pages, remove_pages
from .terms import PageTerms, count_terms, or_textless, source_terms

# What is read and committed at once, while catching up.
_BATCH_BYTES = 8 << 20
_BATCH_DOCUMENTS = 256

_TEXTLESS = "FROM pages INDEXED BY pages_without_text CROSS JOIN documents USING (source) WHERE length = 0"
# A scan with a stamp has two rows.
_PAGES_OF = "SELECT item, page, MIN(length) AS length FROM pages WHERE source = ? GROUP BY item, page"


class TextIndex:
    def __init__(self, catalogue: Catalogue, folder: Path | None) -> None:
        self._catalogue = catalogue
        self._folder = folder
        self._stand_in: Database | None = None
        self._stand_in_at: object = None
        self._textless: tuple[object, int] = None, 0

    def search(self, query: str, count: int) -> list[PageHit]:
        """The best pages by BM25, of those that share a term with the query."""
        database = self._current()
        ((deleted,),) = database.query("SELECT COUNT(*) FROM unswept CROSS JOIN pages USING (source)")
        scores = best_pages(database, count_terms(query), count + deleted)
        sql = "SELECT number, id, item, page FROM pages CROSS JOIN documents USING (source) WHERE number IN"
        rows = sorted(database.lookup(sql, list(scores)), key=lambda row: (-scores[row[0]], *row[:2]))
        return [PageHit(id_, item, page, scores[number]) for number, id_, item, page in rows[:count]]

    def textless(self, most: int) -> Textless:
        """The pages that `search` can never find, oldest first."""
        database = self._current()
        revision = self._catalogue.revision()
        counted_at, count = self._textless
        if counted_at != revision:  # a store of scans has too many to count for each query
            ((count,),) = database.query(f"SELECT COUNT(*) {_TEXTLESS}")
            self._textless = revision, count
        rows = database.query(f"SELECT id, item, page, 0.0 {_TEXTLESS} ORDER BY number, id LIMIT ?", most)
        return Textless(list(map(PageHit._make, rows)), max(count, len(rows)))

    def page_counts(self, sources: Sequence[str]) -> dict[str, tuple[int, int]]:
        """Each source's pages, and those of them with no text."""
        database = self._current()
        sql = f"SELECT COUNT(*), COALESCE(SUM(length = 0), 0) FROM ({_PAGES_OF})"
        return {source: database.query(sql, source)[0] for source in sources}

    def pages_with_text(self, source: str) -> list[tuple[int | None, int | None]]:
        """Each one's item and number."""
        return self._current().query(f"SELECT item, page FROM ({_PAGES_OF}) WHERE length", source)

    def catch_up(self, progress: bool = False) -> None:
        """Reads the text that an older format did not index. It can be killed at any point, and goes on from there."""
        self._current(progress)

    def lacking(self, sources: Sequence[str]) -> set[str]:
        """Those whose terms `put` would use."""
        held = self._catalogue.referenced(sources)
        return (set(sources) - held) | _unread_among(self._catalogue, sources)

    def put(self, connection: Connection, documents: Mapping[str, Sequence[PageTerms]]) -> None:
        _put(self._catalogue, connection, documents)

    def remove(self, connection: Connection, sources: Sequence[str], at_once: bool) -> None:
        """Of deleted documents. That takes room in the log, so on a full disk it waits for `sweep`."""
        rows = [(source,) for source in sources]
        connection.executemany("DELETE FROM unread WHERE source = ?", rows)
        if at_once:
            remove_pages(self._catalogue, connection, sources)
        else:
            connection.executemany("INSERT OR IGNORE INTO unswept VALUES (?)", rows)

    def sweep(self) -> None:
        catalogue = self._catalogue
        with suppress(DiskFullError):
            for (source,) in catalogue.paged("SELECT source FROM unswept WHERE source > ? ORDER BY source"):
                with catalogue.transaction() as connection:
                    if not catalogue.referenced([source]):  # indexing it again has replaced its pages
                        remove_pages(catalogue, connection, [source])
                    connection.execute("DELETE FROM unswept WHERE source = ?", (source,))
                catalogue.scrub()

    def _current(self, progress: bool = False) -> Database:
        """What holds an index of all the documents."""
        catalogue = self._catalogue
        if catalogue.format >= TEXT_FORMAT and not catalogue.query("SELECT 1 FROM unread LIMIT 1"):
            return catalogue
        if not catalogue.read_only:
            with suppress(DiskFullError), self._turn():
                with catalogue.transaction():  # a migration that found the disk full runs now
                    pass
                self._read_into(catalogue, progress)
                return catalogue
        return self._temporary_index(progress)

    def _turn(self) -> AbstractContextManager[object]:
        """So that threads and processes do not all read the same documents."""
        from filelock import FileLock

        with self._catalogue.blamed():
            return FileLock(self._folder / "text.lock").acquire() if self._folder else nullcontext()

    def _temporary_index(self, progress: bool) -> Database:
        """For a store that cannot be written. It follows the changes that are made through another mount."""
        catalogue = self._catalogue
        stand_in = self._stand_in = self._stand_in or Database(None)
        with stand_in.fork_lock:
            revision = catalogue.revision()
            if revision != self._stand_in_at:
                with stand_in.transaction() as connection:
                    connection.execute("DELETE FROM documents")
                    connection.executemany("INSERT INTO documents VALUES (?, ?)", catalogue.documents())
                    gone = "SELECT source FROM pages EXCEPT SELECT source FROM documents"
                    remove_pages(stand_in, connection, [source for (source,) in stand_in.query(gone)])
                    new = "SELECT source FROM documents EXCEPT SELECT source FROM pages"
                    connection.execute(f"INSERT OR IGNORE INTO unread {new}")
                self._read_into(stand_in, progress)
                self._stand_in_at = revision
        return stand_in

    def _read_into(self, database: Database, progress: bool) -> None:
        ((count,),) = database.query("SELECT COUNT(*) FROM unread")
        keys = (key for (key,) in database.paged("SELECT source FROM unread WHERE source > ? ORDER BY source"))
        stored = ((key, self._catalogue.source(key)) for key in keys)
        bulk = count > _BATCH_DOCUMENTS
        with progress_bar("indexing text", count, "documents", progress) as bar:
            for read in ahead(lambda batch: _read(batch, bulk), batches(stored, _weight, _BATCH_BYTES), WORKERS):
                with database.transaction() as connection:
                    _put(database, connection, read)
                bar.update(len(read))


def _weight(stored: tuple[str, Source | None]) -> int:
    _, source = stored
    return max(source.size if source else 0, _BATCH_BYTES // _BATCH_DOCUMENTS)


def _read(batch: list[tuple[str, Source | None]], bulk: bool) -> dict[str, list[PageTerms]]:
    intact = {key: source for key, source in batch if source}
    read = dict(zip(intact, outcomes(source_terms, [(source,) for source in intact.values()], bulk), strict=True))
    return {key: or_textless(read.get(key, SourceLostError())) for key, _ in batch}


def _unread_among(database: Database, sources: Sequence[str]) -> set[str]:
    return {source for (source,) in database.lookup("SELECT source FROM unread WHERE source IN", sources)}


def _put(database: Database, connection: Connection, documents: Mapping[str, Sequence[PageTerms]]) -> None:
    """Only those that are still unread, since another process may have indexed or deleted one meanwhile."""
    unread = _unread_among(database, list(documents))
    remove_pages(database, connection, list(unread))
    add_pages(connection, {source: pages for source, pages in documents.items() if source in unread})
    connection.executemany("DELETE FROM unread WHERE source = ?", [(source,) for source in unread])
