"""Finding the documents whose file or row has gone from a source."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from ...datasets.corpora import place_of
from ...errors import SkimrankError, printable
from ...store.origins import Origin
from .claims import Claims, Holdings
from .mounts import unmounted


class Pruning:
    def __init__(self, source: Path, claims: Claims, holdings: Holdings) -> None:
        """An unmounted disk looks like a source that has lost everything, so a missing or empty one is refused."""
        self._claims = claims
        self._holdings = holdings
        if os.path.isdir(source):  # noqa: PTH112 - Path.is_dir raises where access is denied
            self._first, self._end = _paths_inside(source.resolve())
        else:
            self._first = place_of(source)
            self._end = self._first + b"\0"
        if _is_gone(os.fsencode(source), follow=True):
            _refuse(source, "is missing")
        if not claims.has_path(self._first, self._end):
            _refuse(source, "holds no documents")
        for mount in unmounted(holdings.facts(), source):
            first, end = _paths_inside(mount)
            if not claims.has_path(first, end) and holdings.origins_between((first, "", ""), end):
                _refuse(mount, "was a mounted disk when it was indexed and is none now")

    def gone(self) -> Iterator[list[str]]:
        """Ids, a batch at a time. One stays if this run gave it a document, or if a copy of its file is elsewhere."""
        last = self._first, "", ""
        while rows := self._holdings.origins_between(last, self._end):
            last = rows[-1]
            unclaimed = self._holdings.held([id_ for *_, id_ in rows if not self._claims.has_id(id_)])
            if ids := [id_ for id_, held in unclaimed.items() if held.origins and all(map(self._left, held.origins))]:
                yield ids

    def _left(self, origin: Origin) -> bool:
        """A file that is only skipped or unreadable has not. A row has, if its table was read without it."""
        if self._claims.has_origin(origin):
            return False
        if origin.row and self._claims.has_rows_of(origin.path):
            return True
        return _is_gone(origin.path) or os.path.isdir(origin.path)  # noqa: PTH112 - Path takes no bytes


def _paths_inside(folder: Path) -> tuple[bytes, bytes]:
    """The first, and the first after them."""
    first = os.path.join(os.fsencode(folder), b"")  # noqa: PTH118 - Path takes no bytes
    return first, first[:-1] + bytes([first[-1] + 1])


def _refuse(source: Path, state: str) -> NoReturn:
    raise SkimrankError(
        f"{printable(source)} {state}, so nothing was indexed or pruned; "
        "to remove all its documents, use `skimrank store delete`"
    )


def _is_gone(path: bytes, follow: bool = False) -> bool:
    try:
        os.stat(path, follow_symlinks=follow)  # noqa: PTH116 - Path takes no bytes
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
