"""The engine's Protocol, met by calling the `Engine` in each shard's replica."""

import heapq
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import cast

import ray.data

from skimrank_engine.api.files import Document, Inline, Limits, Source
from skimrank_engine.api.sharding import FirstStage, IndexJob, check_ids, read_named, rerank, words_of
from skimrank_engine.api.values import Allowance, Id, IndexCounts, Listed, Page, PageOptions, Ranking, SearchOptions
from skimrank_engine.engine import (
    Activity,
    Calibration,
    CalibrationOptions,
    Documents,
    Facts,
    IndexOptions,
    InheritedError,
    OnEstimate,
    Query,
    RankOptions,
)
from skimrank_engine.errors import UnknownIdError, listed
from skimrank_engine.settings import Mode, Settings

from .calls import Calls
from .deployment import ClusterOptions, deployed
from .feeding import read_those_that_can_be, survey_dataset
from .folder import Folder, by_shard
from .holdings import ShardedHoldings
from .indexer import ShardedIndexer
from .ranking import Request, spend

# A smaller shard is too poor a sample: its readout might hold only for its own documents, and refuse the others'.
_LEAST_TO_CALIBRATE_ALONE = 32


class ShardedEngine:
    def __init__(self, settings: Settings, limits: Limits, options: ClusterOptions) -> None:
        assert settings.store is not None
        self.settings = settings
        self.limits = limits
        self._folder = Folder.open(settings.store, options.shards)
        self._process = os.getpid()
        with ExitStack() as stack:
            self._calls = stack.enter_context(deployed(self._folder, settings, limits, options))
            facts: Facts = self._calls.one(0, "facts")
            self._stack = stack.pop_all()
        self.facts = replace(facts, shards=self._folder.shards)

    @property
    def calls(self) -> Calls:
        if os.getpid() != self._process:
            raise InheritedError
        self._calls.require_open()
        return self._calls

    def rank(
        self,
        query: Query,
        documents: Sequence[Inline] | None,
        ids: Sequence[Id] | None,
        options: RankOptions,
        allowance: Allowance | None = None,
    ) -> Ranking:
        sent = self._sendable(query)
        request = Request(self.calls, documents, ids, options)
        if allowance:
            if isinstance(sent, Source) and (images := tuple(item for item in sent.items if item.kind != "text")):
                self.admit({sent.key: Source(images)}, allowance)
            request.charge(allowance)
        return request.rank(sent)

    def search(
        self, query: Query, search: SearchOptions, options: RankOptions, allowance: Allowance | None = None
    ) -> Ranking:
        sent = self._sendable(query)
        words = words_of(sent, self.limits)
        found = FirstStage.merged(self.calls.everywhere("first_stage", words, search), search)
        return rerank(words, found, options, lambda picks, fused: self.rank(sent, None, picks, fused, allowance))

    def page(self, id_: str, options: PageOptions) -> Page:
        id_, options = options.resolve(id_, ShardedHoldings(self.calls).known)
        check_ids([id_])
        return cast(Page, self.calls.owner(id_, "page", id_, options))

    def page_labels(self, id_: str) -> list[str] | None:
        check_ids([id_])
        return cast(list[str] | None, self.calls.owner(id_, "page_labels", id_))

    def index(self, documents: Documents, options: IndexOptions, on_estimate: OnEstimate = None) -> IndexCounts:
        indexer = ShardedIndexer(self.calls, self._folder, options, self.settings.progress)
        job = IndexJob(indexer, ShardedHoldings(self.calls), self.delete, self.limits, options, on_estimate)
        if isinstance(documents, ray.data.Dataset):
            return job.write(survey_dataset(documents), documents)
        return job.run(documents)

    def admit(self, documents: Mapping[str, Document], allowance: Allowance) -> None:
        sources = read_those_that_can_be(documents.items(), self.limits)
        read = list(sources.items())
        owned = by_shard(sources, self._folder.shards)
        spend(self.calls, "admit", {shard: (dict(read[n] for n in own),) for shard, own in owned.items()}, allowance)

    def calibrate(self, options: CalibrationOptions) -> Calibration:
        """On the largest shard, which is a random sample. Every shard gets the readout."""
        counts = self.calls.everywhere("count")
        documents = None
        if max(counts) < _LEAST_TO_CALIBRATE_ALONE:
            documents = {id_: source for own in self.calls.everywhere("sources") for id_, source in own.items()}
        calibration: Calibration = self.calls.one(counts.index(max(counts)), "calibrate", options, documents)
        self.calls.everywhere("save_readout", calibration.readout)
        return calibration

    def delete(self, ids: Sequence[str]) -> None:
        known = ShardedHoldings(self.calls).known(ids)
        if unknown := [id_ for id_ in ids if id_ not in known]:
            raise UnknownIdError(f"unknown id: {listed(unknown)}")
        self.calls.by_id("delete", ids)

    def ids(self) -> Iterator[str]:
        return iter(heapq.merge(*self.calls.everywhere("ids")))

    def documents(self, after: str, limit: int, prefix: str) -> list[Listed]:
        return list(heapq.merge(*self.calls.everywhere("documents", after, limit, prefix)))[:limit]

    def count(self) -> int:
        return sum(self.calls.everywhere("count"))

    def source(self, id_: str) -> Source:
        return cast(Source, self.calls.owner(id_, "source", id_))

    def shortened(self, query: str, tokens: int) -> str:
        """Any shard could answer. Choosing by the query spreads the work."""
        return cast(str, self.calls.owner(query, "shortened", query, tokens))

    def prompt_tokens(self, query: Query, instruction: str | None) -> int:
        sent = self._sendable(query)
        key = sent if isinstance(sent, str) else sent.key
        return cast(int, self.calls.owner(key, "prompt_tokens", sent, instruction))

    def fingerprint(self, mode: Mode, instruction: str | None) -> str:
        return cast(str, self.calls.one(0, "fingerprint", mode, instruction))

    def activity(self) -> list[Activity | None]:
        return self.calls.reports("activity")

    def stopped(self) -> str | None:
        return self._calls.stopped()

    def outage(self) -> str | None:
        return "; ".join(self.calls.outages()) or None

    def warm_up(self, mode: Mode, instruction: str | None) -> None:
        self.calls.everywhere("warm_up", mode, instruction)

    def close(self) -> None:
        if os.getpid() == self._process:
            self._calls.closed = True
            self._stack.close()

    def _sendable(self, query: Query) -> str | Source:
        """A path means the caller's file, which a node may not have."""
        return query if isinstance(query, str) else read_named(query, "the query", self.limits)
