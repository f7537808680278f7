"""The methods of `Reranker` that answer a query."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skimrank_engine.api.files import Inline
from skimrank_engine.api.values import Id, Page, Ranking, Result, SearchOptions
from skimrank_engine.engine import AnyEngine, Query, RankOptions
from skimrank_engine.settings import DEFAULT_RESCORE, Mode

from .containers import as_ids, as_list, as_page
from .pending import Pending


class Querying:
    engine: AnyEngine
    pending: Pending

    def score(
        self,
        query: Query,
        documents: Iterable[Inline] | None = None,
        *,
        ids: Iterable[Id] | None = None,
        mode: Mode = "exact",
        instruction: str | None = None,
    ) -> NDArray[np.float32]:
        """Logits, in the order of `documents` or `ids`."""
        documents, ids = _candidates(documents, ids, ordered=True)
        results = self.rank(query, documents, ids=ids, mode=mode, instruction=instruction)
        logits = np.empty(len(results), np.float32)
        logits[[result.index for result in results]] = [result.logit for result in results]
        return logits

    def rank(
        self,
        query: Query,
        documents: Iterable[Inline] | None = None,
        *,
        ids: Iterable[Id] | None = None,
        top_k: int | None = None,
        mode: Mode = "exact",
        instruction: str | None = None,
        retriever_scores: Iterable[float] | None = None,
        lower_is_better: bool = False,
        fusion_weight: float | None = None,
        rescore: int = DEFAULT_RESCORE,
        max_document_tokens: int | None = None,
        adapter: str | None = None,
        per_page: bool = False,
        skip_unknown: bool = False,
    ) -> Ranking:
        """Results best first; ties go to the lower index.

        `(id, 3)` or `(document, 3)` is only that page. `per_page` gives a result for each page or window, across all
        candidates. With `skip_unknown`, ids and pages that are not stored go to the ranking's `unknown`.

        `retriever_scores`, one a candidate, are fused with the model's, which get `fusion_weight` of the whole. Set
        `lower_is_better` if they are distances. `cascade` mode scores the best `rescore` again in `exact` mode.
        `max_document_tokens` cuts each document for this request. `adapter` is a name in the `adapters` setting.
        """
        documents, ids = _candidates(documents, ids, ordered=retriever_scores is not None)
        scores = None if retriever_scores is None else as_list("retriever_scores", retriever_scores, ordered=True)
        options = RankOptions(
            top_k,
            mode,
            instruction,
            scores,
            lower_is_better,
            fusion_weight,
            rescore,
            max_document_tokens,
            adapter,
            per_page,
            skip_unknown,
        )
        return self.engine.rank(query, documents, ids, options)

    async def arank(self, query: Query, documents: Iterable[Inline] | None = None, **options: Any) -> Ranking:
        """`rank` for asyncio. Concurrent calls share batches, and a cancelled call's waiting work is dropped.

        With `max_pending` calls under way, it raises `OverloadedError`.
        """
        return await self.pending.run(partial(self.rank, query, documents, **options))

    def search(
        self,
        query: Query,
        *,
        candidates: int = SearchOptions.candidates,
        textless: int = SearchOptions.textless,
        top_k: int | None = None,
        mode: Mode = "exact",
        instruction: str | None = None,
        fusion_weight: float | None = None,
        rescore: int = DEFAULT_RESCORE,
    ) -> Ranking:
        """The store's best pages: `candidates` of them by BM25, reranked and fused.

        BM25 cannot find a page with no text, so up to `textless` of those are scored too. The ranking's `left_out`
        counts the others.
        """
        options = RankOptions(top_k, mode, instruction, fusion_weight=fusion_weight, rescore=rescore)
        return self.engine.search(query, SearchOptions(candidates, textless), options)

    async def asearch(self, query: Query, **options: Any) -> Ranking:
        """`search` for asyncio, as `arank` is."""
        return await self.pending.run(partial(self.search, query, **options))

    def page(
        self, id_: str | Result, number: int | None = None, *, size: int | None = None, item: int | None = None
    ) -> Page:
        """A stored page's image and text: by its id and number, or where a result's best part is.

        `size` is the image's longer side in pixels. `item` says which element of a list document is meant.
        """
        return self.engine.page(*as_page(id_, number, size, item))


def _candidates(
    documents: Iterable[Inline] | None, ids: Iterable[Id] | None, ordered: bool
) -> tuple[list[Inline] | None, list[Id] | None]:
    listed_documents = None if documents is None else as_list("documents", documents, ordered)
    return listed_documents, None if ids is None else as_ids(ids, ordered)
