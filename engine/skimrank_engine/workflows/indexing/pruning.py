"""Finding the documents whose file or row has gone from a source."""

import os
from collections.abc import Iterator
from pathlib import Path

from ...datasets.corpora import place_of
from ...errors import SkimrankError, printable
from ...store.origins import Origin
from .claims import Claims, Holdings


class Pruning:
    def __init__(self, source: Path, claims: Claims, holdings: Holdings) -> None:
        """An unmounted disk looks like a source that has lost everything, so a missing or empty one is refused."""
        self._claims = claims
        self._holdings = holdings
        if os.path.isdir(source):  # noqa: PTH112 - Path.is_dir raises where access is denied
            self._first = os.path.join(os.fsencode(source.resolve()), b"")  # noqa: PTH118 - Path takes no bytes
            self._end = self._first[:-1] + bytes([self._first[-1] + 1])
        else:
            self._first = place_of(source)
            self._end = self._first + b"\0"
        is_missing = _is_gone(os.fsencode(source), follow=True)
        if is_missing or not claims.has_path(self._first, self._end):
            state = "is missing" if is_missing else "holds no documents"
            raise SkimrankError(
                f"{printable(source)} {state}, so nothing was indexed or pruned; "
                "to remove all its documents, use `skimrank store delete`"
            )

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


def _is_gone(path: bytes, follow: bool = False) -> bool:
    try:
        os.stat(path, follow_symlinks=follow)  # noqa: PTH116 - Path takes no bytes
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
