"""What a store answers about its contents, as plain values."""

from dataclasses import dataclass
from typing import NamedTuple


class PageHit(NamedTuple):
    """With no `item` and `page`, it is all of the document that is on no numbered page."""

    id: str
    item: int | None
    page: int | None  # from 1
    score: float


@dataclass(frozen=True)
class Textless:
    pages: list[PageHit]  # the first of them
    count: int  # of them all


class Listed(NamedTuple):
    id: str
    pages: int  # a text or a lone image counts as one
    textless_pages: int
    origins: tuple[str, ...]  # the files or tables that it came from


class DiskFigures(NamedTuple):
    catalogue_bytes: int  # with the sources and the text index
    indexed_bytes: int  # derived from indexed documents
    inline_bytes: int  # derived from those that came with a query
    free_bytes: int  # that the store may still take
    quota_bytes: int | None
