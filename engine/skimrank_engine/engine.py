"""The parts of a running reranker, wired together."""

import math
from collections.abc import Callable, Collection, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING

from .base import forks
from .documents.source import Document, Limits
from .errors import SkimrankError, SourceLostError
from .models.model import Model
from .pairs.allowance import Allowance
from .pairs.corpus import Candidate, Corpus
from .runtime.choice import open_backend
from .runtime.scheduler import Scheduler
from .scoring import fusion, ranking
from .scoring.encoding import Encoder
from .scoring.ranking import RankOptions
from .scoring.readouts import Readouts
from .scoring.results import Result
from .scoring.scorer import Scorer
from .settings import Mode, Settings
from .store.store import Store
from .store.tiers import Tiers, default_gpu_bytes, default_host_bytes

# A GPU needs large products to be busy. A CPU is fastest while a batch's activations stay in its cache.
_GPU_BATCH_TOKENS, _CPU_BATCH_TOKENS = 16_384, 1_024

# The parts of engines that a fork brought along. Freeing them would call into a device that is the parent's.
_inherited: list[object] = []


class Engine:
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
        self.store = Store(scratch or settings.store, settings.disk_cache_bytes)
        forks.watch(self, self.store.catalogue.fork_lock, Engine._leave_to_parent)
        weight_bytes = sum(map(math.prod, model.checkpoint.shapes.values())) * placement.dtype.itemsize
        gpu_bytes = (
            default_gpu_bytes(placement, weight_bytes) if settings.gpu_cache_bytes is None else settings.gpu_cache_bytes
        )
        host_bytes = default_host_bytes() if settings.host_cache_bytes is None else settings.host_cache_bytes
        self.corpus = Corpus(model, self.store, limits, host_bytes // 8)
        self.tiers = Tiers(placement, self.store.disk, gpu_bytes, host_bytes - self.corpus.cache_bytes)
        self.readouts = Readouts(model, self.store.catalogue, self.corpus.recipe, settings.readout)
        self.batch_tokens = settings.batch_tokens or (_GPU_BATCH_TOKENS if placement.on_gpu else _CPU_BATCH_TOKENS)
        self.backend = open_backend(settings, model, self.store, self.tiers, self.batch_tokens)
        self.scheduler = scheduler = Scheduler(placement)
        self.encoder = Encoder(model, self.corpus, self.tiers, scheduler, settings.visual_tokens, self.batch_tokens)
        self.scorer = Scorer(model, self.tiers, self.encoder, scheduler, self.backend, self.batch_tokens, settings)

    def rank(
        self,
        query: str,
        documents: Sequence[Document] | None,
        ids: Sequence[str] | None,
        options: RankOptions,
        allowance: Allowance | None = None,
    ) -> list[Result]:
        forks.prepare_to_compute()
        unspent = copy(allowance)
        try:
            return self._rank(query, documents, ids, options, allowance)
        except SourceLostError:  # an id may have been given a new document while this request was reading the old
            return self._rank(query, documents, ids, options, unspent)

    def _rank(
        self,
        query: str,
        documents: Sequence[Document] | None,
        ids: Sequence[str] | None,
        options: RankOptions,
        allowance: Allowance | None,
    ) -> list[Result]:
        readout = None if options.mode == "exact" else self.readouts.require(options.instruction)
        # Before any document is read, so that a bad query is refused at once.
        prompt = self.scorer.prompt(query, options.instruction, readout)
        if options.adapter is not None and options.adapter not in (self.settings.adapters or {}):
            raise SkimrankError(f"unknown adapter {options.adapter!r}; name it in `adapters`, with backend='vllm'")
        prompt.adapter = options.adapter
        profile = self.model.profile
        cut = options.max_document_tokens or (profile.pair_tokens if profile.cuts else None)
        candidates = self._candidates(documents, ids, allowance, cut)

        def score(indices: Sequence[int], mode: Mode) -> list[Result]:
            chosen = [candidates[index] for index in indices]
            if mode == "exact" and readout:
                return self.scorer.score(
                    self.scorer.prompt(query, options.instruction, None), chosen, None, options.max_document_tokens
                )
            return self.scorer.score(prompt, chosen, readout, options.max_document_tokens)

        return ranking.rank(score, len(candidates), options, self.fusion_weight(options))

    def _candidates(
        self,
        documents: Sequence[Document] | None,
        ids: Sequence[str] | None,
        allowance: Allowance | None,
        cut: int | None,
    ) -> list[Candidate]:
        if documents is not None and ids is None:
            return list(self.corpus.inline(documents, allowance, cut))
        if ids is not None and documents is None:
            return self.corpus.stored(ids, allowance, cut)
        raise SkimrankError("give either documents or ids")

    def fusion_weight(self, options: RankOptions) -> float:
        if options.fusion_weight is not None:
            return options.fusion_weight
        readout = None if options.retriever_scores is None else self.readouts.find(options.instruction)
        return fusion.DEFAULT_WEIGHT if readout is None or readout.fusion_weight is None else readout.fusion_weight

    def delete(self, ids: Sequence[str]) -> None:
        self.forget(self.store.delete(ids))

    def forget(self, sources: Collection[str]) -> None:
        if sources:
            self.tiers.forget(sources)
            self.corpus.forget(sources)

    def warm_up(self, mode: Mode, instruction: str | None) -> None:
        readouts = [] if mode == "exact" else [self.readouts.require(instruction)]
        for readout in readouts if mode == "fast" else [None, *readouts]:
            self.scheduler.call(partial(self.backend.warm_up, readout))
            if readout and readout.setting.uses_prefix:
                self.scheduler.call(self.scorer.prefixes(readout.setting, readout.instruction).warm_up)
        self.scheduler.call(self.encoder.warm_up)
        self.encoder.recipe  # noqa: B018 - hashes the tower's weights

    def close(self) -> None:
        if self._is_inherited:
            return
        self.scheduler.close()
        self.backend.close()
        self.store.catalogue.close()
        self._remove_scratch()
        self.tiers.close()

    def _leave_to_parent(self) -> None:
        """In a forked child. With its parts gone, whatever is asked of this engine raises at once."""
        # SQLite's file locks are not inherited. A new connection would count on this one's, and so hold none.
        self.store.catalogue.close()
        _inherited.append(vars(self))
        self.__dict__ = {"_is_inherited": True}

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if self._is_inherited and not name.startswith("__"):
                raise forks.InheritedError
            return object.__getattribute__(self, name)
