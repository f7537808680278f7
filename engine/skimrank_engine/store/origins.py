"""Where a stored document came from, and whether a file may take an id that is in use."""

import os
from typing import NamedTuple, TypeAlias

from ..errors import printable

REMEDY = (
    "Give this source its own ids with --prefix NAME, or overwrite with --replace. "
    "In Python: DocumentFiles(..., prefix=NAME), or index(..., replace=True)."
)


OriginRow: TypeAlias = tuple[bytes, str, str]  # an origin, and an id that came from it


class Origin(NamedTuple):
    path: bytes  # absolute, of the file or the table
    row: str  # in a table, the row's id without any prefix; empty for a file

    def __str__(self) -> str:
        return printable(os.fsdecode(self.path))


class Held(NamedTuple):
    """What is stored under an id."""

    source: str
    # Several if copies were indexed from several places. None if a program named the id, or format 1 stored it.
    origins: frozenset[Origin]

    def rival(self, origin: Origin) -> str | None:
        """Names what would be lost if `origin` changed this document. None if it is that file's own."""
        if not self.origins:
            return "a document of unknown origin (stored by id, or by skimrank 0.2)"
        others = sorted(self.origins - {origin})
        present = [other for other in others if os.path.lexists(other.path)]
        if origin in self.origins and not present:  # the others are where it was before it moved
            return None
        return str((present or others)[0])


def clash(id_: str, rival: str, newcomer: object) -> str:
    return f"{id_!r} holds {rival}, and {newcomer} differs from it"
