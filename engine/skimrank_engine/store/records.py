"""An entry on its way to the disk, and its row in the catalogue."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xxhash import xxh3_128

from .formats import entry_kind


class Blob(NamedTuple):
    key: str
    source: str
    parts: Sequence[memoryview]  # of the file, its header first
    kept: bool
    is_code: bool = False

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))

    @property
    def kind(self) -> str:
        return entry_kind(bytes(self.parts[0]))


class Record(NamedTuple):
    """The columns of `entries`. A read-only store of an older format lacks the last ones."""

    key: str
    source: str
    bytes: int
    checksum: str
    kept: int
    used: float
    kind: str | None = None
    pack: int | None = None  # None if it has a file of its own
    start: int | None = None

    def matches(self, data: memoryview) -> bool:
        return checksum([data]) == self.checksum

    def cut_from(self, file: memoryview) -> memoryview:
        return file if self.start is None else file[self.start : self.start + self.bytes]


def checksum(parts: Iterable[memoryview]) -> str:
    state = xxh3_128()
    for part in parts:
        state.update(part)
    return state.hexdigest()
