"""What a search, or a request for a page, may choose."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from numbers import Integral

from ..base.page_ids import pick_ids
from ..errors import SkimrankError
from ..settings import check_range
from .results import Result

_MOST = 1 << 31  # SQLite takes no count past 64 bits
_LONGEST_SIDE = 65_500  # that a JPEG can have


def _check_whole(name: str, value: object, low: int, high: int | None = None) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise SkimrankError(f"{name} must be a whole number; got {value!r}")
    check_range(name, int(value), low, high)


@dataclass(frozen=True)
class SearchOptions:
    candidates: int = 100  # the best pages by BM25
    textless: int = 100  # the most pages with no text that are scored beside them

    def __post_init__(self) -> None:
        _check_whole("candidates", self.candidates, 1, _MOST)
        _check_whole("textless", self.textless, 0, _MOST)


@dataclass(frozen=True)
class PageOptions:
    number: int | None = None  # None is what is on no numbered page, or else the first
    size: int | None = None  # pixels along the image's longer side
    item: int | None = None  # which element of a list document
    start: int | None = None  # the characters wanted, of a text that has no pages
    end: int | None = None

    def __post_init__(self) -> None:
        if self.number is not None:
            _check_whole("a page", self.number, 1)
        if self.size is not None:
            _check_whole("size", self.size, 1, _LONGEST_SIDE)
        for name in ("item", "start", "end"):
            if (value := getattr(self, name)) is not None:
                _check_whole(name, value, 0)

    def resolve(self, given: str, stored: Callable[[list[str]], Container[str]]) -> tuple[str, "PageOptions"]:
        """The document's id, and these options with the page that `given` spells, unless they have one."""
        if self.number is not None:
            return given, self
        (id_,), (number,) = pick_ids([given], stored)
        return id_, replace(self, number=number)

    @classmethod
    def of(cls, result: Result, size: int | None = None) -> "PageOptions":
        """Where its best part is."""
        part = result.parts[result.best_part]
        return cls(part.page, size, part.item, part.start, part.end)
