"""What runs in a replica: an `Engine` over one shard, which no other process opens."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from filelock import FileLock, Timeout

from skimrank_engine.api.files import Document, Limits, Source
from skimrank_engine.api.sharding import Incoming, Pick, pick_ids
from skimrank_engine.api.values import Allowance, IndexCounts, IndexingError, Result, TooLargeError
from skimrank_engine.engine import (
    Activity,
    Calibration,
    CalibrationOptions,
    Engine,
    Estimate,
    Facts,
    IndexOptions,
    Query,
    RankOptions,
    default_host_bytes,
)
from skimrank_engine.errors import SkimrankError, blame
from skimrank_engine.settings import Mode, Settings

from ..pending import Pending
from .connection import keep_replica_private
from .folder import Folder

_LOCK_SECONDS = 2  # for an owner that is just ending


class Scored(NamedTuple):
    results: list[Result]  # in the order asked
    basis: set[tuple[str, str]]  # all that must be alike in every shard: its name, and its fingerprint


class Owner:
    """Holds a shard's lock and its engine."""

    def __init__(self, folder: Folder, number: int, settings: Settings) -> None:
        path = folder.shard_path(number)
        with ExitStack() as stack:
            # SQLite's log is shared through memory, so a store's processes must all be on one host.
            with blame(path, OSError):
                try:
                    stack.enter_context(FileLock(path / "owner.lock", _LOCK_SECONDS, thread_local=False))
                except Timeout:
                    raise SkimrankError(f"{path} is in use by another cluster, or by a replica cut off") from None
            own = replace(settings, store=path, progress=False)
            self.engine = stack.enter_context(closing(Engine(own, Limits())))
            self.close = stack.pop_all().close


class Shard:
    """All that a caller may ask of a replica."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.count = engine.count
        self.source = engine.source
        self.page = engine.page
        self.page_labels = engine.page_labels
        self.documents = engine.documents
        self.first_stage = engine.first_stage
        self.shortened = engine.shortened
        self.prompt_tokens = engine.prompt_tokens
        self.fingerprint = engine.fingerprint
        self.fusion_weight = engine.fusion_weight
        self.save_readout = engine.save_readout
        self.warm_up = engine.warm_up
        self.held = engine.holdings.held
        self.ids_from = engine.holdings.ids_from
        self.ids_between = engine.holdings.ids_between
        self.origins_between = engine.holdings.origins_between
        self.store_facts = engine.holdings.facts
        self.put_store_facts = engine.holdings.put_facts

    def facts(self) -> Facts:
        return self.engine.facts

    def activity(self) -> Activity:
        (activity,) = self.engine.activity()
        return activity

    def charge(
        self, sources: list[Pick] | None, ids: list[Pick] | None, options: RankOptions, allowance: Allowance
    ) -> Allowance:
        """Returns what was spent. If that is too much, the caller's sum is too, and it raises the error."""
        with suppress(TooLargeError):
            self.engine.charge(sources, ids, options, allowance)
        return allowance

    def admit(self, documents: Mapping[str, Source], allowance: Allowance) -> Allowance:
        with suppress(TooLargeError):
            self.engine.admit(documents, allowance)
        return allowance

    def score(
        self, query: Query, sources: list[Pick] | None, ids: list[Pick] | None, options: RankOptions, mode: Mode
    ) -> Scored:
        # Taken on both sides, in case a new readout is saved meanwhile.
        before = self.engine.basis(options.mode, options.instruction)
        results = self.engine.score(query, sources, ids, replace(options, mode=mode))
        after = self.engine.basis(options.mode, options.instruction)
        return Scored(results, before.items() | after.items())

    def estimate(self, count: int, sample: list[tuple[str, Document]], options: IndexOptions) -> Estimate:
        return self.engine.indexer(options).estimate(count, sample)

    def index(self, documents: Incoming, count: int, options: IndexOptions) -> tuple[IndexCounts, dict[str, str]]:
        try:
            return self.engine.indexer(options).run(documents, count, options.replace), {}
        except IndexingError as error:
            return error.counts, error.failures

    def ids(self) -> list[str]:
        return list(self.engine.ids())

    def sources(self) -> dict[str, Source]:
        return {id_: self.source(id_) for id_ in self.ids()}

    def known(self, ids: Sequence[str]) -> list[str]:
        return list(self.held(ids))

    def delete(self, ids: Sequence[str]) -> None:
        """Passes over ids that are gone, since a call is sent again if its replica dies."""
        self.engine.delete(self.known(ids))

    def calibrate(self, options: CalibrationOptions, documents: Mapping[str, Source] | None) -> Calibration:
        """On `documents`, or else on this shard's own."""
        if documents is None and options.run is not None:
            options = replace(options, run={query: self._own(scores) for query, scores in options.run.items()})
        elif documents is None and (teacher := options.teacher) and teacher.scores:
            own = {query: self._own(scores) for query, scores in teacher.scores.items()}
            options = replace(options, teacher=replace(teacher, scores=own))
        return self.engine.calibrate(options, documents)

    def _own(self, scores: Mapping[str, float]) -> dict[str, float]:
        """Of one query's part of a run."""
        documents, _ = pick_ids(list(scores), self.held)
        held = self.held(documents)
        return {id_: scores[id_] for id_, document in zip(scores, documents, strict=True) if document in held}


class Replica:
    """The Serve deployment. It returns a `SkimrankError` as a value, so that it reaches the caller as it was raised."""

    _owner: Owner | None = None

    def __init__(self, folder: Folder, number: int, settings: Settings, neighbours: int) -> None:
        keep_replica_private()
        if settings.host_cache_bytes is None:
            settings = replace(settings, host_cache_bytes=default_host_bytes() // neighbours)
        self._open = partial(Owner, folder, number, settings)
        self._require_folder = partial(folder.shard_path, number)
        self._opening, self._pending = threading.Lock(), Pending(settings.max_pending)
        with suppress(SkimrankError):  # each call tries again, and reports it
            self._opened()

    async def __call__(self, limits: Limits, method: str, *arguments: object) -> object:
        """Callers bring their own limits, so that a server and an indexing job can share replicas."""

        def work() -> object:
            shard = Shard(self._opened().engine.within(limits))
            return getattr(shard, method)(*arguments)

        try:
            return await self._pending.run(work)
        except SkimrankError as error:
            return error

    def check_health(self) -> None:
        """Serve replaces a replica for which this raises."""
        if self._owner and (cause := self._owner.engine.stopped()):
            raise SkimrankError(cause)

    def __del__(self) -> None:
        if self._owner:
            self._owner.close()

    def _opened(self) -> Owner:
        self._require_folder()  # a store that is rebuilt at its path may be sharded otherwise, and has other owners
        with self._opening:
            self._owner = self._owner or self._open()
            return self._owner
