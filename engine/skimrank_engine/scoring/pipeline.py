"""The parts of a running reranker, wired together, and one request through them."""

import math
from collections.abc import Callable, Collection, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from ..base import forks
from ..base.page_ids import Id
from ..documents.picks import Inline
from ..documents.source import Document, Limits
from ..errors import SkimrankError, SourceLostError
from ..models.model import Model
from ..pairs.allowance import Allowance
from ..pairs.corpus import Candidate, Corpus
from ..pairs.selection import Selection
from ..runtime.choice import open_backend
from ..runtime.scheduler import Scheduler
from ..settings import Mode, Settings
from ..store.budgets import choose_budgets
from ..store.store import Store
from ..store.tiers import Tiers
from ..store.weights import IndexedWeights
from . import fusion, ranking
from .encoding import Encoder
from .queries import read_query
from .ranking import RankOptions, Score, Unit, unit_of
from .readouts import Readouts
from .results import Ranking, Result
from .router import Router
from .scorer import Scorer
from .shortlist import MOST_WINDOWS, Shortlist

R = TypeVar("R")
Query: TypeAlias = Document

# A GPU needs large products to be busy. A CPU is fastest while a batch's activations stay in its cache.
_GPU_BATCH_TOKENS = 16_384
_CPU_BATCH_TOKENS = 1_024

# The parts of pipelines that a fork brought along. Freeing them would call into a device that is the parent's.
_inherited: list[object] = []


def retried(attempt: Callable[[], R]) -> R:
    """An id may be given a new document while a request is reading the old."""
    try:
        return attempt()
    except SourceLostError:
        return attempt()


class Pipeline:
    _is_inherited = False

    def __init__(self, settings: Settings, limits: Limits) -> None:
        forks.prepare_to_compute()
        self.settings = settings
        self.model = model = Model(settings)
        placement = model.placement
        # vLLM's workers are other processes, which can share only a store on disk.
        needs_scratch = settings.backend == "vllm" and not settings.store
        self._remove_scratch: Callable[[], object]
        scratch, self._remove_scratch = forks.scratch_folder(self) if needs_scratch else (None, lambda: None)
        self.store = Store(scratch or settings.store, settings.disk_cache_bytes, settings.keep_visual_tokens)
        forks.watch(self, self.store.catalogue.fork_lock, Pipeline._leave_to_parent)

        weight_bytes = sum(map(math.prod, model.checkpoint.shapes.values())) * placement.dtype.itemsize
        budgets = choose_budgets(settings, placement, weight_bytes)
        self.batch_tokens = settings.batch_tokens or (_GPU_BATCH_TOKENS if placement.on_gpu else _CPU_BATCH_TOKENS)
        self.corpus = Corpus(model, self.store, limits, budgets.outlines)
        self.weights = IndexedWeights(self.store.catalogue, model)
        self.tiers = Tiers(placement, self.store.disk, budgets.gpu, budgets.host)
        self.readouts = Readouts(model, self.store.catalogue, settings.readout)
        self.backend = open_backend(settings, model, self.store, self.tiers, budgets, self.batch_tokens)
        self.scheduler = Scheduler(placement)
        self.encoder = Encoder(model, self.corpus, self.tiers, self.scheduler, self.batch_tokens)
        self.router = Router(settings, model, self.tiers, self.encoder, self.scheduler, self.batch_tokens)
        self.scorer = Scorer(self.scheduler, self.backend, settings.progress)

    def rank(
        self,
        query: Query,
        documents: Sequence[Inline] | None,
        ids: Sequence[Id] | None,
        options: RankOptions,
        allowance: Allowance | None = None,
    ) -> Ranking:
        allowances = iter([allowance, allowance and copy(allowance)])  # a second attempt is not charged twice

        def attempt() -> Ranking:
            score = self._scoring(query, documents, ids, options, next(allowances))
            count = len(documents or ()) if ids is None else len(ids)
            return ranking.rank(score, count, options, self.fusion_weight(options), ids)

        return retried(attempt)

    def fusion_weight(self, options: RankOptions) -> float:
        if options.fusion_weight is not None:
            return options.fusion_weight
        readout = None if options.retriever_scores is None else self.readouts.find(options.instruction)
        return fusion.DEFAULT_WEIGHT if readout is None or readout.fusion_weight is None else readout.fusion_weight

    def forget(self, sources: Collection[str]) -> None:
        if sources:
            self.tiers.forget(sources)
            self.corpus.forget(sources)

    def warm_up(self, mode: Mode, instruction: str | None) -> None:
        self.weights.check()
        routes = [] if mode == "exact" else [self.router.fast(self.readouts.require(instruction))]
        if mode != "fast":
            routes.insert(0, self.router.exact(instruction))
        for route in routes:
            self.scheduler.call(partial(self.backend.warm_up, route.exit))
            self.scheduler.call(route.warm_up)
        self.scheduler.call(self.encoder.warm_up)

    def close(self) -> None:
        if self._is_inherited:
            return
        self.scheduler.close()
        self.backend.close()
        self.store.catalogue.close()
        self._remove_scratch()
        self.tiers.close()

    def _scoring(
        self,
        query: Query,
        documents: Sequence[Inline] | None,
        ids: Sequence[Id] | None,
        options: RankOptions,
        allowance: Allowance | None,
    ) -> Score:
        forks.prepare_to_compute()
        if options.adapter is not None and options.adapter not in (self.settings.adapters or {}):
            raise SkimrankError(f"unknown adapter {options.adapter!r}; name it in `adapters`, with backend='vllm'")
        readout = None if options.mode == "exact" else self.readouts.require(options.instruction)
        if readout and options.mode == "cascade":
            readout.check_cascades()
        # Before any document is read, so that a bad query is refused at once.
        asked = read_query(query, self.model, self.corpus, self.encoder, allowance)
        first = self.router.choose(asked, options.instruction, readout, options.adapter)
        candidates = self._candidates(documents, ids, options, allowance)
        shortlist = Shortlist(self.corpus, options.searched_words) if options.searched_words else None

        def score(units: Sequence[Unit] | None, mode: Mode) -> list[Result]:
            rescores = readout and mode == "exact"
            route, prompt = self.router.choose(asked, options.instruction, None) if rescores else first
            chosen = candidates
            if units is not None:
                by_unit = {unit_of(each.index, each.outline.layout.sections[0].page, options): each for each in chosen}
                chosen = [by_unit[unit] for unit in units]
            return self.scorer.score(route, prompt, chosen, options.max_document_tokens, options.per_page, shortlist)

        return score

    def _candidates(
        self,
        documents: Sequence[Inline] | None,
        ids: Sequence[Id] | None,
        options: RankOptions,
        allowance: Allowance | None,
    ) -> list[Candidate]:
        profile = self.model.profile
        cut = options.max_document_tokens or (profile.pair_tokens if profile.cuts else None)
        shortlisted = MOST_WINDOWS * profile.pair_tokens if options.searched_words else None
        selection = Selection(allowance, cut, options.per_page, options.skip_unknown, shortlisted)
        if documents is not None and ids is None:
            return list(self.corpus.inline(documents, selection))
        if ids is not None and documents is None:
            self.weights.check()
            return self.corpus.stored(ids, selection)
        raise SkimrankError("give either documents or ids")

    def _leave_to_parent(self) -> None:
        """In a forked child. With its parts gone, whatever is asked of this pipeline raises at once."""
        # SQLite's file locks are not inherited. A new connection would count on this one's, and so hold none.
        self.store.catalogue.close()
        _inherited.append(vars(self))
        self.__dict__ = {"_is_inherited": True}

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if self._is_inherited and not name.startswith("__"):
                raise forks.InheritedError
            return object.__getattribute__(self, name)
