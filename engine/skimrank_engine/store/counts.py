from dataclasses import astuple, dataclass
from operator import add


@dataclass(frozen=True)
class IndexCounts:
    """What indexing did to the store's documents."""

    added: int = 0
    replaced: int = 0
    unchanged: int = 0
    removed: int = 0  # rows with no id that their table no longer has

    def __add__(self, other: "IndexCounts") -> "IndexCounts":
        return IndexCounts(*map(add, astuple(self), astuple(other)))
