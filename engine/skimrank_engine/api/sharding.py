"""The steps that an engine of several shards takes itself, around the calls to each shard's own engine."""

from ..base.page_ids import Pick, pick_ids
from ..base.streams import batches
from ..documents.picks import read_named, read_picks
from ..documents.source import Item
from ..scoring.ranking import Unit, rank
from ..scoring.search import FirstStage, rerank, words_of
from ..store.formats import CATALOGUE, SHARDS_RECORD
from ..store.origins import Held, Origin
from ..store.store import check_ids
from ..workflows.indexing.job import IndexJob, IndexOptions
from ..workflows.indexing.surveying import Incoming, Survey, survey

__all__ = [
    "CATALOGUE",
    "SHARDS_RECORD",
    "FirstStage",
    "Held",
    "Incoming",
    "IndexJob",
    "IndexOptions",
    "Item",
    "Origin",
    "Pick",
    "Survey",
    "Unit",
    "batches",
    "check_ids",
    "pick_ids",
    "rank",
    "read_named",
    "read_picks",
    "rerank",
    "survey",
    "words_of",
]
