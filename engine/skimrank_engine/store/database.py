"""SQLite for many threads and processes. Reading never waits for a write, and no write waits for a reader."""

import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from ..errors import StoreError, blame, printable
from .connections import WAIT_SECONDS, Link, Reader, Writer, is_full_disk, primary_code
from .formats import CATALOGUE

_KEYS_PER_QUERY = 900
_BRIEF_SECONDS, _POLL_SECONDS = 0.5, 0.005
# Moving one page may change several others, and all go to the log first.
_LOG_BYTES_PER_FREED_PAGE = 8 * 4096


class DiskFullError(StoreError):
    pass


class BusyError(StoreError):
    """Another process went on writing for longer than this one would wait."""


class _BothLocks:
    """While it is held, no thread is inside SQLite, and so the process may fork."""

    def __init__(self, writer: Link, reader: Link) -> None:
        self._locks = writer.lock, reader.lock

    def __enter__(self) -> None:
        for lock in self._locks:
            lock.acquire()

    def __exit__(self, *_: object) -> None:
        for lock in self._locks:
            lock.release()


class Database:
    def __init__(self, folder: Path | None) -> None:
        self.name = "the temporary store" if folder is None else f"store {printable(folder)}"
        self._path = path = folder and folder / CATALOGUE
        self._writer = Writer(path, self.name)
        self._reader: Link = Reader(path, self.name) if path else self._writer
        self.fork_lock = _BothLocks(self._writer, self._reader)
        self._writing_thread: int | None = None
        self._unscrubbed = False
        with self.blamed():
            if path and not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                sqlite3.connect(path).close()
        if not self.read_only:
            with suppress(DiskFullError), self.blamed():  # it can still be read, and the next write tries again
                self._writer.connection()
        self.query("SELECT 1 FROM documents LIMIT 1")

    @property
    def read_only(self) -> bool:
        path = self._path
        return path is not None and path.exists() and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))

    @property
    def generation(self) -> int:
        """It changes once a query has found another file in the catalogue's place."""
        return self._reader.openings

    @property
    def format(self) -> int:
        """A store that cannot be written keeps the one that it has."""
        return int(self.query("PRAGMA user_version")[0][0])

    def generation_now(self) -> int:
        self.query("SELECT 1")
        return self.generation

    def revision(self) -> object:
        """It changes with every commit, by any process."""
        return self.query("SELECT data_version, total_changes() FROM pragma_data_version"), self.generation

    def file_bytes(self) -> int:
        """With its log."""
        size = 0
        for suffix in ("", "-wal", "-shm") if self._path else ():
            with suppress(FileNotFoundError):
                size += Path(f"{self._path}{suffix}").stat().st_size
        return size

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def query(self, sql: str, *values: object) -> list[Any]:
        """Inside a transaction, it sees that transaction's changes."""
        if self._writing_thread == threading.get_ident():
            return self._open_transaction.execute(sql, values).fetchall()
        with self._reader.lock, self.blamed():
            return self._reader.connection().execute(sql, values).fetchall()

    def lookup(self, sql: str, keys: Sequence[str | int], *values: object) -> list[Any]:
        """For a query that ends in `IN`."""
        chunks = [keys[first : first + _KEYS_PER_QUERY] for first in range(0, len(keys), _KEYS_PER_QUERY)]
        return [row for chunk in chunks for row in self.query(f"{sql} ({','.join('?' * len(chunk))})", *values, *chunk)]

    def paged(self, sql: str) -> Iterator[Any]:
        """For a query that is ordered by its first column and starts after `?`. It holds no lock between pages."""
        rows: list[Any] = [("",)]
        while rows := self.query(f"{sql} LIMIT 1000", rows[-1][0]):
            yield from rows

    def require_writable(self) -> None:
        if self.read_only:
            raise StoreError(f"{self.name} is read-only")

    @contextmanager
    def transaction(self, patient: bool = True, overwrite: bool = True) -> Iterator[Connection]:
        """Unless `patient`, it soon raises `BusyError`. Without `overwrite`, the pages that it frees are not zeroed."""
        self.require_writable()
        # Taking the write lock first makes a second writer wait here instead of failing midway.
        begin = f"PRAGMA secure_delete = {'ON' if overwrite else 'FAST'}; BEGIN IMMEDIATE"
        with self._started(begin, WAIT_SECONDS if patient else _BRIEF_SECONDS) as connection:
            self._open_transaction = connection
            self._writing_thread = threading.get_ident()
            try:
                with connection:
                    yield connection
            finally:
                self._writing_thread = None
            if not self._writer.is_current():
                raise StoreError(f"{self.name} was replaced during a write, which is lost; try again")
        if self._unscrubbed:
            self.scrub(seconds=0)

    def scrub(self, seconds: float = _BRIEF_SECONDS) -> None:
        """Deleted rows are zeroed in the database, but older copies of their pages stay in the log until this.

        While another process reads those pages, as a backup does, it is put off to the next write.
        """
        deadline = time.monotonic() + seconds
        while True:
            self._unscrubbed = True
            with suppress(DiskFullError, BusyError), self._started("", 0) as connection:
                ((busy, _, _),) = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                self._unscrubbed = bool(busy)
            if not self._unscrubbed or time.monotonic() >= deadline:
                return
            time.sleep(_POLL_SECONDS)

    def shrink(self) -> None:
        """Hands free pages back to the disk, in steps that fit the room which is left."""
        self.scrub()
        if not self._path or self.query("PRAGMA auto_vacuum") == [(0,)]:  # made as format 1, and not rewritten since
            return
        with suppress(DiskFullError, BusyError):
            while not self._unscrubbed and self.query("PRAGMA freelist_count") != [(0,)]:
                pages = shutil.disk_usage(self._path).free // _LOG_BYTES_PER_FREED_PAGE
                with self._started(f"PRAGMA incremental_vacuum({min(max(pages, 1), 4096)})", _BRIEF_SECONDS):
                    pass
                self.scrub()

    def rewrite(self) -> None:
        """Packs every page. It needs room for a second copy."""
        with self._started("PRAGMA auto_vacuum = INCREMENTAL; VACUUM", WAIT_SECONDS):
            pass

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if is_full_disk(error):
                raise DiskFullError(f"{self.name}: the disk is full") from error
            kind = BusyError if primary_code(error) == sqlite3.SQLITE_BUSY else StoreError
            with blame(self.name, sqlite3.Error, OSError, as_error=kind):
                raise

    @contextmanager
    def _started(self, script: str, seconds: float) -> Iterator[Connection]:
        """Runs `script` once no other process is writing. It waits without the lock, which others may need briefly."""
        deadline = time.monotonic() + seconds
        if isinstance(self._reader, Reader) and self._reader.is_snapshot:
            self._reader.disconnect()  # closing its file later would drop the writer's POSIX locks
        while True:
            with self._writer.lock, self.blamed():
                try:
                    connection = self._writer.connection()
                    connection.executescript(script)
                except sqlite3.OperationalError as error:
                    if primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                        raise
                else:
                    yield connection
                    return
            time.sleep(_POLL_SECONDS)
