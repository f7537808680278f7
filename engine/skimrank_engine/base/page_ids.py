"""How a request names one page of a document: as a pair, or as `id#page=3` where only a string will do."""

import re
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

from ..errors import SkimrankError

Id: TypeAlias = str | tuple[str, int | None]

# In a `Pick`: what is on no page, such as the text beside a PDF in a list document.
UNPAGED = 0

_MARK = "#page="  # as in a link to a PDF's page
_PAGE_ID = re.compile(rf"(.+){_MARK}([0-9]{{1,9}})", re.DOTALL)


class Pick(NamedTuple):
    """An id or a document with its page, both taken as they are."""

    document: Any
    page: int | None  # None is the whole document


def page_id(id_: str, page: int | None) -> str:
    return id_ if page is None else f"{id_}{_MARK}{page}"


def split_page(text: str) -> tuple[str, int] | None:
    match = _PAGE_ID.fullmatch(text)
    return (match[1], int(match[2])) if match else None


def checked_page(name: str, page: object) -> int | None:
    if page is None:
        return None
    if not isinstance(page, Integral) or isinstance(page, bool) or int(page) < 1:
        raise SkimrankError(f"{name}: a page is a whole number, counted from 1; got {page!r}")
    return int(page)


def no_such_page(name: str, page: int | None, last: int) -> str:
    return f"{name} has no page {page}; its last is page {last}"


def pick_document(given: Any, name: str) -> Pick:
    """A pair that ends in a number is a page. Any other list is a document in several parts."""
    if isinstance(given, Pick):
        return given
    if _is_pair(given) and isinstance(given[1], Integral | float | None):
        return Pick(given[0], checked_page(name, given[1]))
    return Pick(given, None)


def pick_ids(
    ids: Sequence[Id], stored: Callable[[list[str]], Container[str]]
) -> tuple[Sequence[str], list[int | None]]:
    """Each one's id and page. A document whose own id looks like a page's keeps it: `stored` says which do."""
    if isinstance(ids, str):
        raise SkimrankError("ids must be a list of str, not one str")
    with suppress(TypeError):  # all at once, since a query waits for this
        if _MARK not in "".join(ids):  # type: ignore[arg-type]
            return ids, [None] * len(ids)  # type: ignore[return-value]
    like_pages = [id_ for id_ in ids if isinstance(id_, str) and split_page(id_)]
    whole = stored(like_pages) if like_pages else ()
    pairs = [_id_and_page(id_, whole) for id_ in ids]
    return [id_ for id_, _ in pairs], [page for _, page in pairs]


def _id_and_page(given: Any, whole: Container[str]) -> tuple[Any, int | None]:
    if isinstance(given, Pick):
        return given
    if isinstance(given, str) and given not in whole:
        given = split_page(given) or given
    if not _is_pair(given):
        return given, None
    id_, page = given
    is_plain = type(page) is int and page > 0
    return id_, page if is_plain else checked_page(f"id {id_!r}", page)


def _is_pair(given: object) -> bool:
    return isinstance(given, (tuple, list)) and len(given) == 2
