"""The engine of one process, which may also be one shard of several."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import lru_cache
from typing import Self

from ..base.hashing import digest
from ..base.page_ids import Id
from ..documents.labels import page_labels
from ..documents.picks import Inline
from ..documents.source import Document, Limits, Source
from ..errors import SkimrankError, StoreError, UnknownIdError
from ..pairs.allowance import Allowance, TooLargeError
from ..scoring.options import PageOptions, SearchOptions
from ..scoring.pipeline import Pipeline, Query, retried
from ..scoring.queries import read_query
from ..scoring.ranking import RankOptions
from ..scoring.readout import Readout
from ..scoring.results import Page, Ranking, Result
from ..scoring.search import FirstStage, rerank, words_of
from ..settings import Mode, Settings
from ..store.counts import IndexCounts
from ..store.hits import Listed
from ..store.reading import source_of_id, stored_source
from ..store.terms import has_stemmer
from ..workflows.calibration.job import CalibrationOptions, calibrate
from ..workflows.calibration.report import Calibration
from ..workflows.indexing.claims import Holdings
from ..workflows.indexing.indexer import Indexer
from ..workflows.indexing.job import IndexJob, IndexOptions
from ..workflows.indexing.surveying import Documents
from ..workflows.monitoring import Activity, Facts, Tallies
from ..workflows.pages import read_page
from .interface import OnEstimate


class Engine(Pipeline):
    def __init__(self, settings: Settings, limits: Limits) -> None:
        super().__init__(settings, limits)
        self.limits = limits
        profile = self.model.profile
        self.facts = Facts(
            self.model.placement.dtype_name,
            profile.pair_tokens,
            self.batch_tokens,
            reads_images=profile.description.vision is not None,
            commit=profile.commit,
            adapter_commit=profile.adapter_commit,
        )
        self.holdings: Holdings = self.store.catalogue
        store = self.store
        self._labels = lru_cache(256)(lambda key, name: page_labels(stored_source(store, key, name)))
        self._tallies = Tallies()
        self.scheduler.on_batch = self._tallies.add

    def search(
        self, query: Query, search: SearchOptions, options: RankOptions, allowance: Allowance | None = None
    ) -> Ranking:
        words = words_of(query, self.limits)
        found = self.first_stage(words, search)
        return rerank(words, found, options, lambda picks, fused: self.rank(query, None, picks, fused, allowance))

    def page(self, id_: str, options: PageOptions) -> Page:
        id_, options = options.resolve(id_, self.corpus.known_ids)
        return read_page(id_, self.source(id_), options, self.limits, UnknownIdError)

    def page_labels(self, id_: str) -> list[str] | None:
        (key,) = self.store.sources_of([id_])
        return self._labels(key, repr(id_))

    def index(self, documents: Documents, options: IndexOptions, on_estimate: OnEstimate = None) -> IndexCounts:
        job = IndexJob(self.indexer(options), self.holdings, self.delete, self.limits, options, on_estimate)
        return job.run(documents)

    def admit(self, documents: Mapping[str, Document], allowance: Allowance) -> None:
        for id_, document in documents.items():
            try:
                self.corpus.read(document, repr(id_), allowance)
            except TooLargeError:
                raise
            except SkimrankError:
                continue

    def calibrate(self, options: CalibrationOptions, documents: Mapping[str, Source] | None = None) -> Calibration:
        return calibrate(self, options, documents)

    def delete(self, ids: Sequence[str]) -> None:
        self.forget(self.store.delete(ids))

    def ids(self) -> Iterator[str]:
        return (id_ for id_, _ in self.store.catalogue.documents())

    def documents(self, after: str, limit: int, prefix: str) -> list[Listed]:
        self.store.text.catch_up(self.settings.progress)
        return self.store.listing(after, min(limit, sys.maxsize), prefix)

    def count(self) -> int:
        return self.store.catalogue.count()

    def source(self, id_: str) -> Source:
        return retried(lambda: source_of_id(self.store, id_))

    def shortened(self, query: str, tokens: int) -> str:
        return self.model.prompter.shortened(query, tokens)

    def prompt_tokens(self, query: Query, instruction: str | None) -> int:
        prompt = self.router.whole(instruction).prompt(read_query(query, self.model, self.corpus, self.encoder))
        return len(prompt.head) + len(prompt.tail)

    def fingerprint(self, mode: Mode, instruction: str | None) -> str:
        readout = b"" if mode == "exact" else self.readouts.require(instruction).to_bytes()
        fitted_on = self.readouts.fitted_on(instruction)
        return digest(mode, readout, self.settings.max_length, self.model.identity.visual_tokens, fitted_on)

    def activity(self) -> list[Activity]:
        tiers = self.tiers
        hits = {tier: tiers.hits[tier] for tier in ("gpu", "host", "disk")}
        held = {"gpu": tiers.gpu.used, "host": tiers.host.used}
        disk = None
        with suppress(StoreError):  # the other figures matter most when the store is in trouble
            disk = self.store.disk_figures()
        return [Activity(self.scheduler.jobs, hits, tiers.hits["miss"], held, self._tallies.read(), disk)]

    def warm_up(self, mode: Mode, instruction: str | None) -> None:
        super().warm_up(mode, instruction)
        if has_stemmer():
            self.store.text.catch_up(self.settings.progress)

    def stopped(self) -> str | None:
        return self.scheduler.stopped

    def outage(self) -> str | None:
        return self.stopped()

    # A shard is also asked for its own part of a job.

    def within(self, limits: Limits) -> Self:
        """The same model, store and caches, for a caller with its own limits on a document."""
        view = copy(self)
        view.corpus = copy(self.corpus)
        view.limits = view.corpus.limits = limits
        return view

    def indexer(self, options: IndexOptions) -> Indexer:
        self.store.catalogue.require_writable()
        return Indexer(self, options.instruction, options.prefixes)

    def charge(
        self,
        documents: Sequence[Inline] | None,
        ids: Sequence[Id] | None,
        options: RankOptions,
        allowance: Allowance,
    ) -> None:
        """Spends what `rank` would, and scores nothing."""
        self._candidates(documents, ids, options, allowance)

    def score(
        self, query: Query, documents: Sequence[Inline] | None, ids: Sequence[Id] | None, options: RankOptions
    ) -> list[Result]:
        """The logits of `rank`, in the candidates' order. `cascade` is the caller's to run."""
        return retried(lambda: self._scoring(query, documents, ids, options, None)(None, options.mode))

    def first_stage(self, words: str, search: SearchOptions) -> FirstStage:
        text = self.store.text
        text.catch_up(self.settings.progress)
        textless = search.textless if self.facts.reads_images else 0  # to a text-only model they are all blank
        return FirstStage(text.search(words, search.candidates), text.textless(textless))

    def basis(self, mode: Mode, instruction: str | None) -> dict[str, str]:
        """What must be alike for two shards' logits to be compared: each aspect's name, and its fingerprint."""
        basis = self.readouts.fitted_on(instruction)
        if mode != "exact":
            readout = self.readouts.require(instruction)
            if mode == "cascade":  # a shard is asked for one stage at a time, so nothing else would refuse it
                readout.check_cascades()
            basis["readout"] = digest(readout.weights.numpy().tobytes(), readout.offset, readout.fusion_weight)
        return basis

    def save_readout(self, readout: Readout) -> None:
        self.readouts.save(readout)
