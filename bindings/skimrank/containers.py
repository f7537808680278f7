"""Callers' lists, generators, arrays, Series and sets, as the engine takes them."""

from collections.abc import ItemsView, Iterable, Iterator, Mapping, Sized
from typing import Any

from skimrank_engine.api.files import Document, DocumentFiles
from skimrank_engine.api.values import PageOptions, Result
from skimrank_engine.errors import SkimrankError

_PAIRS = "documents must map ids to documents, or be (id, document) pairs"


def as_list(name: str, given: Any, ordered: bool = False) -> list[Any]:
    """By position, whatever labels a Series has. If it must be `ordered`, to match another list, a set is refused."""
    kind = type(given).__name__
    if isinstance(given, str | bytes | bytearray):
        raise SkimrankError(f"{name} must be a list, not one {kind}")
    # Iterating these would give keys, or pairs that pass for documents in two parts.
    if isinstance(given, Mapping | ItemsView | DocumentFiles) or not isinstance(given, Iterable):
        raise SkimrankError(f"{name} must be a list; got {kind}")
    if (dimensions := getattr(given, "ndim", 1)) != 1:
        raise SkimrankError(f"{name} must be a list; got {kind} with {dimensions} dimensions")
    if ordered and isinstance(given, set | frozenset):
        raise SkimrankError(f"{name} must be a list here, since a set has no order")
    return list(given.tolist() if hasattr(given, "tolist") else given)


def as_ids(given: Any, ordered: bool = False) -> list[Any]:
    """A mapping, such as one query's part of a run, gives its keys."""
    return as_list("ids", given.keys() if isinstance(given, Mapping) else given, ordered)


def as_page(given: str | Result, number: int | None, size: int | None, item: int | None) -> tuple[str, PageOptions]:
    if not isinstance(given, Result):
        return given, PageOptions(number, size, item)
    if given.id is None:
        raise SkimrankError("only a stored document's page can be fetched, and this one came with the query")
    return given.id, PageOptions.of(given, size) if number is None else PageOptions(number, size, item)


def as_queries(given: Any) -> list[str] | Mapping[str, str] | None:
    if given is None or isinstance(given, Mapping):
        return given
    if _is_series(given) and all(isinstance(label, str) for label in given.index):
        return dict(given.items())
    return as_list("queries", given)


class Pairs:
    """Ids with their documents, for the two passes of indexing. Only an iterator is held in memory."""

    def __init__(self, given: Any) -> None:
        if not _may_hold_pairs(given):
            raise SkimrankError(f"{_PAIRS}; got {type(given).__name__}")
        if isinstance(given, Mapping) or _is_series(given):
            given = given.items()
        self._given: Iterable[Any] = list(given) if isinstance(given, Iterator) else given
        self._had_any = False

    def __iter__(self) -> Iterator[tuple[str, Document]]:
        count = 0
        for count, pair in enumerate(self._given, 1):
            if not _is_pair(pair):
                raise SkimrankError(f"{_PAIRS}; item {count - 1} is of type {type(pair).__name__}, and not a pair")
            id_, document = pair
            yield id_, document
        if self._had_any and not count:  # as from a progress bar around a generator
            raise SkimrankError("documents could be read only once, and nothing was indexed; make a list of them")
        self._had_any = bool(count)


def _may_hold_pairs(given: object) -> bool:
    is_data_frame = hasattr(given, "columns")  # it would give the names of its columns
    return isinstance(given, Iterable) and not isinstance(given, str | bytes) and not is_data_frame


def _is_pair(item: object) -> bool:
    return isinstance(item, Sized) and not isinstance(item, str | bytes | Mapping | set | frozenset) and len(item) == 2


def _is_series(given: object) -> bool:
    return hasattr(given, "items") and hasattr(given, "index")
