"""Settling which id each file or row gets, and refusing clashes, before anything is written."""

import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from ...base.streams import batches
from ...datasets.corpora import DocumentFiles, Located, numbered_stem
from ...documents.source import Document, Limits, read_source
from ...errors import IdConflictError, SkimrankError, blame, printable
from ...store.origins import REMEDY, Held, Origin, OriginRow, clash
from ...store.store import check_ids

_AT_ONCE, _NAMED = 256, 10
# An `alias` is another id that the file had already. It gives way to a file that this run names so.
_CLAIMS = """CREATE TABLE claims
    (id TEXT PRIMARY KEY, path BLOB, row TEXT, number INTEGER, place TEXT, alias INTEGER, done INTEGER DEFAULT 0)"""
_CLAIM = """INSERT INTO claims VALUES (?, ?, ?, ?, ?, ?, 0) ON CONFLICT DO UPDATE
    SET (path, row, number, place, alias) = (excluded.path, excluded.row, excluded.number, excluded.place, 0)
    WHERE alias AND NOT excluded.alias"""


class Holdings(Protocol):
    """A catalogue, or all the shards of one."""

    def held(self, ids: Sequence[str]) -> dict[str, Held]: ...

    def ids_from(self, origins: Sequence[Origin]) -> dict[Origin, list[str]]: ...

    def ids_between(self, after: str, before: str) -> list[str]: ...

    def origins_between(self, after: OriginRow, before: bytes) -> list[OriginRow]: ...

    def facts(self) -> dict[str, str]: ...

    def put_facts(self, facts: Mapping[str, str]) -> None: ...


class Claim(NamedTuple):
    id: str
    document: Document
    origin: Origin


class _Table(NamedTuple):
    path: bytes
    stem: str  # of the ids that its rows get if they have none


class Claims:
    """The ids go into a temporary database, since there may be more than memory holds."""

    def __init__(self, files: DocumentFiles, holdings: Holdings, limits: Limits, replace: bool) -> None:
        self._files = files
        self._holdings = holdings
        self._limits = limits
        self._replace = replace
        self._tables: dict[_Table, bool] = {}  # whether it has rows with no id
        self._claimed = sqlite3.connect("")
        self._claimed.execute(_CLAIMS)
        self._claimed.execute("CREATE INDEX claims_by_origin ON claims (path, row)")

    def close(self) -> None:
        self._claimed.close()

    def settle(self) -> Iterator[tuple[str, Document]]:
        """The first pass over the files. It raises at its end if any id is another document's."""
        duplicates = _Complaints()
        conflicts = _Complaints()
        for group in batches(self._files.located(), _share_of_group, _AT_ONCE):
            wanted = self._with_ids(group)
            held = self._holdings.held([id_ for _, own, aliases in wanted for id_ in (own, *aliases)])
            for located, id_, aliases in wanted:
                for alias in aliases:
                    if alias in held and not held[alias].rival(located.origin):
                        self._claim(alias, located, is_alias=True)
                if self._claim(id_, located, is_alias=False):
                    if id_ in held and (rival := self._rival(held[id_], located)):
                        conflicts.add(clash(id_, rival, located.where))
                    yield id_, located.document
                elif other := self._other_claimant(id_, located):
                    duplicates.add(f"duplicate id {id_!r}: {other} and {located.where}")
        if duplicates.count:
            advice = "Give each row its own id, and index sources that clash one at a time, each with a --prefix."
            raise IdConflictError(duplicates.message("duplicate ids", advice))
        if conflicts.count:
            raise IdConflictError(conflicts.message("ids in use", REMEDY))

    def settled(self) -> Iterator[Claim]:
        """The second pass. A file that has appeared since the first is left for the next run."""
        sql = "UPDATE claims SET done = 1 WHERE path = ? AND row = ? AND NOT done RETURNING id"
        for located in self._files.located():
            for (id_,) in self._claimed.execute(sql, located.origin).fetchall():
                yield Claim(id_, located.document, located.origin)

    def leftovers(self) -> Iterator[list[str]]:
        """Ids of numbered rows that their table no longer has. Its other rows have moved up, so these are copies."""
        for table, is_numbered in self._tables.items():
            last = table.stem
            while ids := self._holdings.ids_between(last, f"{table.stem}:"):  # ":" follows the digits
                last = ids[-1]
                unclaimed = [
                    id_ for id_ in ids if re.fullmatch(r"\d+", id_[len(table.stem) :]) and not self.has_id(id_)
                ]
                held = self._holdings.held(unclaimed)
                if gone := [id_ for id_ in held if (is_numbered and self._replace) or _is_own(held[id_], table)]:
                    yield gone

    def paths(self) -> Iterator[bytes]:
        return (path for (path,) in self._claimed.execute("SELECT DISTINCT path FROM claims"))

    def has_id(self, id_: str) -> bool:
        return self._has("id = ?", id_)

    def has_origin(self, origin: Origin) -> bool:
        return self._has("path = ? AND row = ?", *origin)

    def has_rows_of(self, table: bytes) -> bool:
        return self._has("path = ? AND row > ''", table)

    def has_path(self, first: bytes, end: bytes) -> bool:
        return self._has("path >= ? AND path < ?", first, end)

    def _has(self, condition: str, *values: object) -> bool:
        return bool(self._claimed.execute(f"SELECT 1 FROM claims WHERE {condition} LIMIT 1", values).fetchall())

    def _with_ids(self, group: list[Located]) -> list[tuple[Located, str, list[str]]]:
        """Each with its id, and its aliases. Indexing part of a source again gives no file a second, shorter id."""
        for located in group:
            with blame(located.where, SkimrankError):
                check_ids([located.id])
        known = self._holdings.ids_from([located.origin for located in group])
        wanted = []
        for located in group:
            ids = known.get(located.origin, [])
            own = min((id_ for id_ in ids if id_.endswith(located.id)), key=len, default=located.id)
            wanted.append((located, own, [id_ for id_ in ids if id_ != own]))
        return wanted

    def _claim(self, id_: str, located: Located, is_alias: bool) -> bool:
        """False if this run has the id already."""
        path, row = located.origin
        if not self._claimed.execute(_CLAIM, (id_, path, row, located.number, located.where, is_alias)).rowcount:
            return False
        if row:
            stem = numbered_stem(Path(os.fsdecode(path)))
            table = _Table(path, id_.removesuffix(row) + stem)
            self._tables[table] = self._tables.get(table, False) or row == f"{stem}{located.number}"
        return True

    def _other_claimant(self, id_: str, located: Located) -> str | None:
        """None if the same file or row was only given twice."""
        sql = "SELECT place FROM claims WHERE id = ? AND (path, number) != (?, ?)"
        rows = self._claimed.execute(sql, (id_, located.origin.path, located.number)).fetchall()
        return str(rows[0][0]) if rows else None

    def _rival(self, held: Held, located: Located) -> str | None:
        """The file is read only if its id is in dispute."""
        if self._replace or not (rival := held.rival(located.origin)):
            return None
        try:
            source = read_source(located.document, located.where, self._limits)
        except SkimrankError:  # it replaces nothing, and is reported when its turn comes
            return None
        return None if source.key == held.source else rival


def _share_of_group(located: Located) -> int:
    """A row may hold megabytes, and a group is in memory at once."""
    elements: Iterable[object] = located.document if isinstance(located.document, list) else [located.document]
    return 1 + sum(len(element) for element in elements if isinstance(element, str | bytes)) // 32_768


def _is_own(held: Held, table: _Table) -> bool:
    return any(origin.path == table.path and not held.rival(origin) for origin in held.origins)


class _Complaints:
    """Counts them all, and keeps the first few."""

    def __init__(self) -> None:
        self.count = 0
        self._first: list[str] = []

    def add(self, complaint: str) -> None:
        self.count += 1
        if self.count <= _NAMED:
            self._first.append(printable(complaint))

    def message(self, cause: str, advice: str) -> str:
        more = [f"and {self.count - _NAMED:,} more"] if self.count > _NAMED else []
        return "\n  ".join([f"nothing was indexed, because of {cause}:", *self._first, *more, advice])
