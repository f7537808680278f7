from collections.abc import Mapping
from dataclasses import astuple, dataclass
from operator import add

from ..errors import SkimrankError, printable


@dataclass(frozen=True)
class IndexCounts:
    """What indexing did to the store's documents."""

    added: int = 0
    replaced: int = 0
    unchanged: int = 0
    removed: int = 0  # pruned, or rows with no id that their table no longer has

    def __add__(self, other: "IndexCounts") -> "IndexCounts":
        return IndexCounts(*map(add, astuple(self), astuple(other)))


class IndexingError(SkimrankError):
    """Some documents were not indexed. All the others were."""

    def __init__(self, failures: Mapping[str, str], counts: IndexCounts | None = None) -> None:
        super().__init__(dict(failures))
        self.failures = dict(failures)
        self.counts = counts or IndexCounts()  # of the others

    def __str__(self) -> str:
        return "\n  ".join([f"{len(self.failures)} not indexed:", *map(printable, self.failures.values())])
