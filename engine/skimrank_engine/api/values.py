"""Plain values and small helpers. They need only the standard library, so `skimrank --help` can load them."""

from ..base.extras import require
from ..base.hashing import digest
from ..base.page_ids import Id, page_id, split_page
from ..documents.geometry import Box
from ..documents.text import decoded
from ..pairs.allowance import Allowance, TooLargeError
from ..scoring.results import Part, Ranking, Result
from ..scoring.options import PageOptions, SearchOptions
from ..scoring.results import Page
from ..store.hits import Listed
from ..store.counts import IndexCounts, IndexingError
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
    "SearchOptions",
    "Ranking",
    "Recipe",
    "Result",
    "TooLargeError",
    "decoded",
    "digest",
    "page_id",
    "require",
    "split_page",
]
