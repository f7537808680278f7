"""Opening a catalogue's file, and noticing when another has taken its place."""

import errno
import sqlite3
import threading
from pathlib import Path
from sqlite3 import Connection

from ..errors import StoreError
from .formats import FORMAT, format_of, upgrade

WAIT_SECONDS = 120  # for another process's write


def primary_code(error: BaseException | None) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_full_disk(error: BaseException | None) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return getattr(error, "sqlite_errorcode", 0) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)


class Link:
    """One connection, used under `lock`. With no path, it is to a temporary database."""

    def __init__(self, path: Path | None, name: str) -> None:
        self._path, self._name = path, name
        self.lock = threading.RLock()
        self.openings = 0
        self._connection: Connection | None = None
        self._opened_on: object = None
        self._closed = False

    def connection(self) -> Connection:
        """To the file that is at the path now. SQLite itself would go on using one that has been deleted."""
        if self._closed:
            raise StoreError(f"{self._name} is closed")
        if self._connection is None or not self.is_current():
            self.disconnect()
            self._connection = self._open()
            self.openings += 1
        return self._connection

    def is_current(self) -> bool:
        return self._stamp() == self._opened_on

    def disconnect(self) -> None:
        with self.lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self.disconnect()

    def _open(self) -> Connection:
        raise NotImplementedError

    def _stamp(self) -> object:
        """No other file can get this inode while the connection holds it open."""
        try:
            status = self._path and self._path.stat()
        except (FileNotFoundError, NotADirectoryError):
            self.disconnect()
            raise StoreError(f"{self._name} was deleted or moved while in use; restore it, or index again") from None
        return status and (status.st_dev, status.st_ino)

    def _connect(self, options: str, *pragmas: str) -> Connection:
        self._opened_on = self._stamp()
        # With an empty name, SQLite keeps a few megabytes in memory and spills to a file that it removes itself.
        uri = f"{self._path.as_uri()}?{options}" if self._path else ""
        connection = sqlite3.connect(uri, WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
        try:
            for pragma in pragmas:
                connection.execute(f"PRAGMA {pragma}")
            if (version := format_of(connection)) > FORMAT:
                raise StoreError(
                    f"{self._name} has format {version}, and this skimrank reads up to {FORMAT}; upgrade it"
                )
        except BaseException:
            connection.close()
            raise
        return connection


class Writer(Link):
    """It brings the store to the newest format. It never waits inside SQLite, where it would hold `lock`."""

    def _open(self) -> Connection:
        from filelock import FileLock

        connection = self._connect("mode=rw", "synchronous = FULL", "secure_delete = ON")
        folder = self._path and self._path.parent
        try:
            if format_of(connection) < FORMAT:
                # SQLite does not wait for another process while it changes the journal mode.
                with FileLock(folder / "create.lock") if folder else self.lock:
                    upgrade(connection, folder)
            # Another process may have migrated it since the schema was read. Only a statement that runs notices that,
            # and one that counts columns would fail before it ran.
            connection.execute("SELECT 1 FROM documents LIMIT 1").fetchall()
            connection.execute("PRAGMA busy_timeout = 0")
        except BaseException:
            connection.close()
            raise
        return connection


class Reader(Link):
    """Where SQLite cannot make its shared memory file, on a read-only mount or a full disk, it reads a snapshot."""

    _path: Path
    is_snapshot = False

    def _open(self) -> Connection:
        self.is_snapshot = False
        try:
            return self._connect("mode=rw")  # SQLite opens a protected file for reading only
        except sqlite3.OperationalError as error:
            if not is_full_disk(error) and primary_code(error) not in (
                sqlite3.SQLITE_CANTOPEN,
                sqlite3.SQLITE_READONLY,
            ):
                raise
        self.is_snapshot = True
        if not self._log_bytes():
            return self._connect("mode=ro&immutable=1")
        # `immutable` would ignore the commits in the log. In exclusive mode, the log's index is in private memory.
        return self._connect("mode=ro&vfs=unix-none", "locking_mode = EXCLUSIVE")

    def _stamp(self) -> object:
        """A snapshot takes no locks, so it ends as soon as a writer elsewhere changes a file."""
        identity = super()._stamp()
        return (identity, self._path.stat().st_mtime_ns, self._log_bytes()) if self.is_snapshot else identity

    def _log_bytes(self) -> int:
        try:
            return Path(f"{self._path}-wal").stat().st_size
        except FileNotFoundError:
            return 0
