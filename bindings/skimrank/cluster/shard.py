"""What runs in a replica: a `Reranker` over one shard, which no other process opens."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from skimrank_engine.base.hashing import digest
from skimrank_engine.datasets.trec import Run
from skimrank_engine.documents.source import Document, Limits, Source
from skimrank_engine.errors import IndexingError, SkimrankError, blame
from skimrank_engine.scoring.ranking import RankOptions
from skimrank_engine.scoring.readout import Readout
from skimrank_engine.scoring.results import Result
from skimrank_engine.settings import Mode, Settings
from skimrank_engine.store.budgets import default_host_bytes
from skimrank_engine.store.counts import IndexCounts
from skimrank_engine.workflows.calibration.calibrator import Calibration
from skimrank_engine.workflows.indexing.indexer import Indexer
from skimrank_engine.workflows.indexing.surveying import Incoming

from ..pending import Pending
from ..reranker import Reranker
from .connection import keep_replica_private
from .folder import Folder

_LOCK_SECONDS = 2  # for an owner that is just ending


class Scored(NamedTuple):
    results: list[Result]  # in the order asked
    basis: set[tuple[str, str]]  # all that must be alike in every shard: its name, and its fingerprint


class Shard:
    def __init__(self, folder: Folder, number: int, settings: Settings, limits: Limits) -> None:
        path = folder.shard_path(number)
        with ExitStack() as stack:
            # SQLite's log is shared through memory, so a store's processes must all be on one host.
            with blame(path, OSError):
                try:
                    stack.enter_context(FileLock(path / "owner.lock", _LOCK_SECONDS, thread_local=False))
                except Timeout:
                    raise SkimrankError(f"{path} is in use by another cluster, or by a replica cut off") from None
            own = replace(settings, store=path, progress=False)
            self._reranker = reranker = stack.enter_context(Reranker(**vars(own), limits=limits))
            self.close = stack.pop_all().close
        self.engine = reranker.engine
        self.count, self.warm_up, self.fusion_weight = reranker.count, reranker.warm_up, self.engine.fusion_weight
        catalogue = self.engine.store.catalogue
        self.held = catalogue.held
        self.ids_from = catalogue.ids_from
        self.ids_between = catalogue.ids_between

    def score(
        self, query: str, sources: list[Source] | None, ids: list[str] | None, options: RankOptions, mode: Mode
    ) -> Scored:
        # Taken on both sides, in case a new readout is saved meanwhile.
        before = self._basis(options)
        results = self.engine.rank(query, sources, ids, replace(options, mode=mode))
        return Scored(sorted(results, key=lambda result: result.index), before | self._basis(options))

    def estimate(self, count: int, sample: list[tuple[str, Document]], instruction: str | None, prefixes: bool) -> int:
        return Indexer(self.engine, instruction, prefixes).estimate(count, sample).bytes

    def index(
        self, documents: Incoming, count: int, instruction: str | None, prefixes: bool, replace: bool
    ) -> tuple[IndexCounts, dict[str, str]]:
        try:
            return Indexer(self.engine, instruction, prefixes).run(documents, count, replace), {}
        except IndexingError as error:
            return error.counts, error.failures

    def ids(self) -> list[str]:
        return list(self._reranker.ids())

    def known(self, ids: Sequence[str]) -> list[str]:
        return list(self.engine.store.catalogue.sources_of(ids))

    def delete(self, ids: Sequence[str]) -> None:
        """Passes over ids that are gone, since a call is sent again if its replica dies."""
        self._reranker.delete(self.known(ids))

    def calibrate(self, queries: Any, run: Run | None, options: dict[str, Any]) -> Calibration:
        if run is not None:
            run = {query: {id_: scores[id_] for id_ in self.known(list(scores))} for query, scores in run.items()}
        return self._reranker.calibrate(queries, run=run, **options)

    def save_readout(self, readout: Readout) -> None:
        self.engine.readouts.save(readout)

    def _basis(self, options: RankOptions) -> set[tuple[str, str]]:
        basis = self.engine.readouts.fitted_on(options.instruction)
        if options.mode != "exact":
            readout = self.engine.readouts.require(options.instruction)
            basis["readout"] = digest(readout.weights.numpy().tobytes(), readout.offset, readout.fusion_weight)
        return set(basis.items())


class Replica:
    """The Serve deployment. It returns a `SkimrankError` as a value, so that it reaches the caller as it was raised."""

    _shard: Shard | None = None

    def __init__(self, folder: Folder, number: int, settings: Settings, limits: Limits, neighbours: int) -> None:
        keep_replica_private()
        if settings.host_cache_bytes is None:
            settings = replace(settings, host_cache_bytes=default_host_bytes() // neighbours)
        self._open = partial(Shard, folder, number, settings, limits)
        self._require_folder = partial(folder.shard_path, number)
        self._opening, self._pending = threading.Lock(), Pending(settings.max_pending)
        with suppress(SkimrankError):  # each call tries again, and reports it
            self._opened()

    async def __call__(self, method: str, *arguments: object) -> object:
        try:
            return await self._pending.run(lambda: getattr(self._opened(), method)(*arguments))
        except SkimrankError as error:
            return error

    def check_health(self) -> None:
        """Serve replaces a replica for which this raises."""
        if self._shard and (cause := self._shard.engine.scheduler.stopped):
            raise SkimrankError(cause)

    def __del__(self) -> None:
        if self._shard:
            self._shard.close()

    def _opened(self) -> Shard:
        self._require_folder()  # a store that is rebuilt at its path may be sharded otherwise, and has other owners
        with self._opening:
            self._shard = self._shard or self._open()
            return self._shard
