"""The store's formats. A new store and an old one reach the newest by the same steps."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from sqlite3 import Connection
from typing import IO, Literal

CATALOGUE = "catalogue.sqlite"
ENTRIES = "entries"
PACKS = "packs"
SHARDS_RECORD = "shards.json"  # marks a folder that holds a store for each shard

_LONGEST_HEADER = 1 << 16

_FORMAT_1 = (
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
)
_FORMAT_2 = (
    # Paths are bytes, since a file's name need not be UTF-8. All that lies under a folder is one range of the key.
    "CREATE TABLE origins (path BLOB, row TEXT, id TEXT, PRIMARY KEY (path, row, id)) WITHOUT ROWID",
    "CREATE INDEX origins_by_id ON origins (id)",
    "ALTER TABLE entries ADD COLUMN kind TEXT NOT NULL DEFAULT 'visual'",
)
_FORMAT_3 = (
    # The text index. A page's number is never used again, and `terms` says which rows of `postings` name it.
    """CREATE TABLE pages (number INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT, item INTEGER, page INTEGER,
       length INTEGER, terms BLOB)""",
    "CREATE INDEX pages_by_source ON pages (source)",
    "CREATE INDEX pages_without_text ON pages (number, source) WHERE length = 0",
    "CREATE TABLE postings (key INTEGER PRIMARY KEY, data BLOB)",
    "CREATE TABLE blocks (block INTEGER PRIMARY KEY, pages INTEGER, length INTEGER)",
    # Reading every source could take hours, so the step only lists them, and `TextIndex` reads them in batches.
    "CREATE TABLE unread (source TEXT PRIMARY KEY) WITHOUT ROWID",
    "INSERT INTO unread SELECT DISTINCT source FROM documents",
    # Sources that were deleted on a full disk, whose pages the index still has.
    "CREATE TABLE unswept (source TEXT PRIMARY KEY) WITHOUT ROWID",
    # Small entries share a file.
    "ALTER TABLE entries ADD COLUMN pack INTEGER",
    "ALTER TABLE entries ADD COLUMN start INTEGER",
    "CREATE INDEX entries_by_pack ON entries (pack) WHERE pack IS NOT NULL",
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID",
)
TEXT_FORMAT = PACK_FORMAT = FACTS_FORMAT = 3  # the first that has each


def source_folder(store: Path, source: str) -> Path:
    return store / ENTRIES / source[:2] / source


def entry_path(store: Path, source: str, key: str) -> Path:
    return source_folder(store, source) / f"{key}.safetensors"


@lru_cache(4096)  # making a path costs more than reading a small entry
def pack_path(store: Path, pack: int) -> Path:
    return store.joinpath(PACKS, str(pack // 1000), f"{pack}.pack")


def remove_entry_file(store: Path, source: str, key: str) -> None:
    entry_path(store, source, key).unlink(missing_ok=True)
    with suppress(OSError):  # it still holds other entries
        source_folder(store, source).rmdir()


def entry_kind(entry: bytes | IO[bytes]) -> Literal["visual", "prefix"]:
    """From its safetensors header alone, so that neither torch nor the tensors are loaded."""
    file = BytesIO(entry) if isinstance(entry, bytes) else entry
    length = int.from_bytes(file.read(8), "little")
    header = json.loads(file.read(min(length, _LONGEST_HEADER)))
    values = header["values"]
    return "prefix" if len(values["shape"]) == 4 or values["dtype"] == "U8" else "visual"


def _create(connection: Connection, _: Path | None) -> None:
    for statement in _FORMAT_1:
        connection.execute(statement)


def _record_origins_and_drop_prefixes(connection: Connection, store: Path | None) -> None:
    """The keys of format 1's prefixes do not say whether FP8 made them, so nothing asks for them any more."""
    for statement in _FORMAT_2:
        connection.execute(statement)
    page = "SELECT key, source FROM entries WHERE key > ? ORDER BY key LIMIT 1000"
    last = ""
    while store and (entries := connection.execute(page, (last,)).fetchall()):
        last = entries[-1][0]
        for key, source in entries:
            if _is_prefix_or_gone(entry_path(store, source, key)):
                remove_entry_file(store, source, key)
                connection.execute("DELETE FROM entries WHERE key = ?", (key,))


def _add_text_index_and_packs(connection: Connection, _: Path | None) -> None:
    for statement in _FORMAT_3:
        connection.execute(statement)


def _is_prefix_or_gone(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return entry_kind(file) == "prefix"
    except FileNotFoundError:  # as after a step that was interrupted
        return True
    except (OSError, ValueError, LookupError, TypeError):  # its checksum will decide when it is next read
        return False


# Step n makes format n + 1, in one transaction. It may be killed and run again, so outside the catalogue it may only
# remove what can be built again. A released step never changes.
STEPS: tuple[Callable[[Connection, Path | None], None], ...] = (
    _create,
    _record_origins_and_drop_prefixes,
    _add_text_index_and_packs,
)
FORMAT = len(STEPS)


def format_of(connection: Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchall()[0][0])


def upgrade(connection: Connection, store: Path | None) -> None:
    if not format_of(connection):
        # It lets the file shrink without a second copy of it, and must be chosen before the first page is written.
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        connection.execute("PRAGMA journal_mode = WAL").fetchall()
    while (version := format_of(connection)) < FORMAT:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            STEPS[version](connection, store)
            connection.execute(f"PRAGMA user_version = {version + 1}")
