"""Indexing on every shard, asked as one `Indexer` is."""

import dataclasses
import shutil
from collections.abc import Sequence

from skimrank_engine.api.files import Document, progress_bar
from skimrank_engine.api.sharding import Incoming
from skimrank_engine.api.values import IndexCounts, IndexingError
from skimrank_engine.engine import Estimate, IndexOptions
from skimrank_engine.errors import StoreError, readable_bytes

from .calls import Calls
from .feeding import feed, read_those_that_can_be
from .folder import Folder, by_shard


@dataclasses.dataclass(frozen=True)
class ShardedIndexer:
    calls: Calls
    folder: Folder
    options: IndexOptions
    progress: bool

    def estimate(self, count: int, sample: Sequence[tuple[str, Document]]) -> Estimate:
        sources = read_those_that_can_be(sample, self.calls.limits)
        read = list(sources.items())
        arguments = {
            shard: (round(count * len(own) / len(sample)), [read[n] for n in own], self.options)
            for shard, own in by_shard(sources, self.folder.shards).items()
        }
        estimates: list[Estimate] = list(self.calls.scatter("estimate", arguments).values())
        size = sum(estimate.bytes for estimate in estimates)
        # Each shard has checked only its own part, and they share a disk.
        if size > (free := shutil.disk_usage(self.folder.path).free):
            raise StoreError(
                f"store {self.folder.path}: the shards need about {readable_bytes(size)} in all, and the disk has "
                f"{readable_bytes(free)} free; make room, or set disk_cache_bytes, which is each shard's quota"
            )
        return Estimate(count, size, sum(estimate.prefix_bytes for estimate in estimates))

    def run(self, documents: Incoming, count: int, replace: bool) -> IndexCounts:
        options = dataclasses.replace(self.options, replace=replace)
        with progress_bar("indexing", count, "documents", self.progress) as bar:
            counts, failures = feed(documents, self.calls, options, bar.update)
        if failures:
            raise IndexingError(failures, counts)
        return counts
