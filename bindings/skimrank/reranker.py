"""The Python API."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray

from skimrank_engine.documents.source import Document, Limits
from skimrank_engine.engine import Engine
from skimrank_engine.fast.calibration import Calibration, Calibrator, Search
from skimrank_engine.fast.lists import gather_lists
from skimrank_engine.indexing import Estimate, Indexer, survey
from skimrank_engine.inputs.trec import Run
from skimrank_engine.ranking import RankOptions
from skimrank_engine.results import Result
from skimrank_engine.settings import (
    DEFAULT_AGREEMENT,
    DEFAULT_CANDIDATES,
    DEFAULT_MODEL,
    DEFAULT_PATTERN,
    DEFAULT_QUERIES,
    DEFAULT_RESCORE,
    Backend,
    Dtype,
    Mode,
    Order,
    Pattern,
    Settings,
    TextAs,
)

from .pending import Pending


class Reranker:
    """Scores documents against a query. One instance can be shared between threads.

    A document is a `str` (always text, never a path or URL), a `Path`, a PIL image, the `bytes` of a PDF or an
    image, or a list of these that is one document in several parts. Bad input raises `SkimrankError`.

    `settings` are the other fields of `skimrank_engine.settings.Settings`; docs/api.md describes them all.
    """

    def __init__(
        self,
        model: str | Path = DEFAULT_MODEL,
        adapter: str | Path | None = None,
        store: str | Path | None = None,
        backend: Backend = "native",
        device: str | torch.device | None = None,
        dtype: Dtype | torch.dtype | None = None,
        text_as: TextAs | None = None,
        max_length: int | None = None,
        *,
        limits: Limits | None = None,
        **settings: Any,
    ) -> None:
        device = None if device is None else str(device)
        dtype = None if dtype is None else cast(Dtype, str(dtype).removeprefix("torch."))
        chosen = Settings(model, adapter, store, backend, device, dtype, text_as, max_length, **settings)
        self.engine = Engine(chosen, limits or Limits())
        self.pending = Pending(chosen.max_pending)
        self._close = weakref.finalize(self, self.engine.close)

    def index(
        self,
        documents: Mapping[str, Document] | Iterable[tuple[str, Document]],
        *,
        instruction: str | None = None,
        on_estimate: Callable[[Estimate], object] | None = None,
    ) -> None:
        """Encodes and stores documents by id, replacing any that had the id. What is stored is not encoded again.

        If some cannot be read, the rest are indexed and then `IndexingError` names them. Once there is a readout for
        `instruction`, this also stores the prefixes for `fast` mode.
        """
        pairs = documents.items() if isinstance(documents, Mapping) else documents
        pairs = list(pairs) if isinstance(pairs, Iterator) else pairs  # there are two passes
        indexer = Indexer(self.engine, instruction)
        estimate = indexer.estimate(*survey(pairs))
        if on_estimate:
            on_estimate(estimate)
        indexer.run(pairs, estimate.documents)

    def score(
        self,
        query: str,
        documents: Sequence[Document] | None = None,
        *,
        ids: Sequence[str] | None = None,
        mode: Mode = "exact",
        instruction: str | None = None,
    ) -> NDArray[np.float32]:
        """Logits, in the order of `documents` or `ids`."""
        results = self.rank(query, documents, ids=ids, mode=mode, instruction=instruction)
        logits = np.empty(len(results), np.float32)
        logits[[result.index for result in results]] = [result.logit for result in results]
        return logits

    def rank(
        self,
        query: str,
        documents: Sequence[Document] | None = None,
        *,
        ids: Sequence[str] | None = None,
        top_k: int | None = None,
        mode: Mode = "exact",
        instruction: str | None = None,
        retriever_scores: Sequence[float] | None = None,
        lower_is_better: bool = False,
        fusion_weight: float | None = None,
        rescore: int = DEFAULT_RESCORE,
        max_document_tokens: int | None = None,
        adapter: str | None = None,
    ) -> list[Result]:
        """Results best first; ties go to the lower index.

        `retriever_scores`, one a candidate, are fused with the model's, which get `fusion_weight` of the whole. Set
        `lower_is_better` if they are distances. `cascade` mode scores the best `rescore` again in `exact` mode.
        `max_document_tokens` cuts each document for this request. `adapter` is a name in the `adapters` setting.
        """
        options = RankOptions(
            top_k,
            mode,
            instruction,
            retriever_scores,
            lower_is_better,
            fusion_weight,
            rescore,
            max_document_tokens,
            adapter,
        )
        return self.engine.rank(query, documents, ids, options)

    async def arank(self, query: str, documents: Sequence[Document] | None = None, **options: Any) -> list[Result]:
        """`rank` for asyncio. Concurrent calls share batches, and a cancelled call's waiting work is dropped.

        With `max_pending` calls under way, it raises `OverloadedError`.
        """
        return await self.pending.run(partial(self.rank, query, documents, **options))

    def calibrate(
        self,
        queries: Sequence[str] | Mapping[str, str] | None = None,
        *,
        run: Run | None = None,
        qrels: Run | None = None,
        candidates: int = DEFAULT_CANDIDATES,
        max_queries: int = DEFAULT_QUERIES,
        target: float | None = None,
        order: Order | None = None,
        depth: int | None = None,
        keep: float | None = None,
        pattern: Pattern = DEFAULT_PATTERN,
        pool_mean: bool = True,
        fusion_weight: float | None = None,
        instruction: str | None = None,
        seed: int = 0,
    ) -> Calibration:
        """Fits the readout for `fast` and `cascade` on indexed documents, and saves it in the store.

        It needs no labels: `qrels` only inform the fusion weight. Candidates come from `run`, else from BM25. It
        picks the cheapest setting whose agreement with `exact` reaches `target`, or raises `CalibrationError`.
        `order`, `depth` and `keep` narrow the search; a named `depth` has no target unless one is given.
        """
        target = (DEFAULT_AGREEMENT if depth is None else -1.0) if target is None else target
        search = Search(target, order, depth, keep, pattern, pool_mean, fusion_weight)
        calibrator = Calibrator(self.engine, search, instruction)
        return calibrator.run(gather_lists(self.engine, queries, run, qrels, candidates, max_queries, seed))

    def delete(self, ids: Sequence[str]) -> None:
        """Removes documents and everything derived from them. If an id is unknown, none is removed."""
        self.engine.delete(ids)

    def ids(self) -> Iterator[str]:
        """Of the indexed documents, in sorted order."""
        return (id_ for id_, _ in self.engine.store.catalogue.documents())

    def count(self) -> int:
        """Of the indexed documents."""
        return self.engine.store.catalogue.count()

    def warm_up(self, mode: Mode = "exact", instruction: str | None = None) -> None:
        """Loads and compiles what this mode needs, which the first query would otherwise wait for."""
        self.engine.warm_up(mode, instruction)

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
