"""Plain values and small helpers. They need only the standard library, so `skimrank --help` can load them."""

from ..base.extras import require
from ..base.hashing import digest
from ..base.page_ids import Id, page_id, split_page
from ..documents.geometry import Box
from ..documents.text import decoded
from ..pairs.allowance import Allowance, TooLargeError
from ..scoring.options import PageOptions, SearchOptions
from ..scoring.results import Page, Part, Ranking, Result
from ..store.counts import IndexCounts, IndexingError
from ..store.hits import Listed
from ..workflows.training.recipe import Recipe

__all__ = [
    "Allowance",
    "Box",
    "Id",
    "IndexCounts",
    "IndexingError",
    "Listed",
    "Page",
    "PageOptions",
    "Part",
    "Ranking",
    "Recipe",
    "Result",
    "SearchOptions",
    "TooLargeError",
    "decoded",
    "digest",
    "page_id",
    "require",
    "split_page",
]
