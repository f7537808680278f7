"""The steps that an engine of several shards takes itself, around the calls to each shard's own engine."""

from ..base.streams import batches
from ..documents.source import Item, document_name, read_source
from ..scoring.ranking import rank
from ..store.formats import CATALOGUE, SHARDS_RECORD
from ..store.origins import Held, Origin
from ..store.store import check_ids
from ..workflows.indexing.job import IndexJob, IndexOptions
from ..workflows.indexing.surveying import Incoming, Survey, survey

__all__ = [
    "CATALOGUE",
    "SHARDS_RECORD",
    "Held",
    "Incoming",
    "IndexJob",
    "IndexOptions",
    "Item",
    "Origin",
    "Survey",
    "batches",
    "check_ids",
    "document_name",
    "rank",
    "read_source",
    "survey",
]
