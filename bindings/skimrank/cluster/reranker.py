"""The Python API over a Ray cluster."""

import atexit
import heapq
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import ray.data

from skimrank_engine.base.streams import progress_bar
from skimrank_engine.datasets.corpora import DocumentFiles
from skimrank_engine.datasets.trec import Run
from skimrank_engine.documents.source import Document, Limits
from skimrank_engine.errors import IndexingError, SkimrankError, readable_bytes
from skimrank_engine.settings import DEFAULT_MODEL, Settings, check_range
from skimrank_engine.store.counts import IndexCounts
from skimrank_engine.workflows.calibration.calibrator import Calibration
from skimrank_engine.workflows.indexing.indexer import Estimate
from skimrank_engine.workflows.indexing.surveying import Incoming, Survey, index_files, survey

from ..containers import Pairs, as_queries
from ..pending import Pending
from ..reranker import Reranker
from .connection import connected
from .deployment import cores_each, deployed
from .engine import ShardedEngine
from .feeding import feed, read_here, survey_dataset
from .folder import Folder, by_shard
from .holdings import ShardedHoldings


class ClusterReranker(Reranker):
    """A `Reranker` whose store is split into `shards`, each owned by one Ray Serve replica.

    It uses the cluster that `ray.init` has connected to, else the one at `address`, else a local one of its own.
    `resources` are Ray's actor options for each replica. `timeout` is how many seconds a call waits for a replica
    that is starting or down. With `keep_running`, `close` leaves the replicas for the next `ClusterReranker` to join.
    """

    engine: Any

    def __init__(
        self,
        model: str | Path = DEFAULT_MODEL,
        *,
        store: str | Path,
        shards: int | None = None,
        address: str | None = None,
        resources: Mapping[str, Any] | None = None,
        timeout: float = 300,
        keep_running: bool = False,
        limits: Limits | None = None,
        **settings: Any,
    ) -> None:
        if store is None:
            raise SkimrankError("a cluster needs a store, in a folder that all its nodes share")
        check_range("timeout", timeout, 0.1)
        settings |= {
            name: str(settings[name]).removeprefix("torch.") for name in ("device", "dtype") if settings.get(name)
        }
        chosen = Settings(model, **settings)
        self._limits, self._progress = limits or Limits(), chosen.progress
        self._folder = folder = Folder.open(store, shards)
        with ExitStack() as stack:
            stack.enter_context(connected(address, folder.shards * cores_each(folder.shards) + 1))
            self._calls = stack.enter_context(
                deployed(folder, chosen, self._limits, resources or {}, timeout, keep_running)
            )
            self._stack = stack.pop_all()
        self.engine = ShardedEngine(self._calls, self._limits)
        self.pending = Pending(chosen.max_pending)
        # Replicas outlive their caller. This runs before Ray's own hook, which was registered earlier.
        atexit.register(self.close)

    def index(
        self,
        documents: Mapping[str, Document] | Iterable[tuple[str, Document]],
        *,
        instruction: str | None = None,
        replace: bool = False,
        prefixes: bool = False,
        on_estimate: Callable[[Estimate], object] | None = None,
    ) -> IndexCounts:
        """As `Reranker.index`. It also takes a `ray.data.Dataset` with the columns `id` and `document`."""
        self._calls.require_open()

        def index(surveyed: Survey, incoming: Incoming) -> IndexCounts:
            estimate = self._estimate(*surveyed, instruction, prefixes)
            if on_estimate:
                on_estimate(estimate)
            with progress_bar("indexing", estimate.documents, "documents", self._progress) as bar:
                counts, failures = feed(
                    incoming, self._calls, (instruction, prefixes, replace), self._limits, bar.update
                )
            if failures:
                raise IndexingError(failures, counts)
            return counts

        if isinstance(documents, ray.data.Dataset):
            return index(survey_dataset(documents), documents)
        if isinstance(documents, DocumentFiles):
            return index_files(documents, ShardedHoldings(self._calls), self._limits, replace, index, self.delete)
        pairs = Pairs(documents)
        return index(survey(pairs), pairs)

    def calibrate(
        self, queries: Sequence[str] | Mapping[str, str] | None = None, *, run: Run | None = None, **options: Any
    ) -> Calibration:
        """As `Reranker.calibrate`, on the largest shard, which is a random sample. Every shard gets the readout."""
        queries = as_queries(queries)
        counts = self._calls.everywhere("count")
        calibration: Calibration = self._calls.one(counts.index(max(counts)), "calibrate", queries, run, options)
        self._calls.everywhere("save_readout", calibration.readout)
        return calibration

    def ids(self) -> Iterator[str]:
        return iter(heapq.merge(*self._calls.everywhere("ids")))

    def count(self) -> int:
        return sum(self._calls.everywhere("count"))

    def close(self) -> None:
        atexit.unregister(self.close)
        self._calls.closed = True
        self._stack.close()

    def _estimate(
        self, count: int, sample: list[tuple[str, Document]], instruction: str | None, prefixes: bool
    ) -> Estimate:
        read: list[tuple[str, Document]] = []
        for id_, document in sample:
            with suppress(SkimrankError):  # it is reported when its turn comes
                read.append((id_, read_here(document, repr(id_), self._limits)))
        arguments = {
            shard: (round(count * len(own) / len(sample)), [read[n] for n in own], instruction, prefixes)
            for shard, own in by_shard((id_ for id_, _ in read), self._folder.shards).items()
        }
        size = sum(self._calls.scatter("estimate", arguments).values())
        # Each shard has checked only its own part, and they share a disk.
        if size > (free := shutil.disk_usage(self._folder.path).free):
            raise SkimrankError(
                f"store {self._folder.path}: the shards need about {readable_bytes(size)} in all, and the disk has "
                f"{readable_bytes(free)} free; make room, or set disk_cache_bytes, which is each shard's quota"
            )
        return Estimate(count, size)
