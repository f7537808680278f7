"""What the routes that score ask of the engine. These methods block, and run on the threads of `Reranker.pending`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from skimrank_engine.api.files import Element, Inline
from skimrank_engine.api.values import Ranking, Result, SearchOptions, TooLargeError
from skimrank_engine.engine import AnyEngine, Query, RankOptions
from skimrank_engine.errors import SkimrankError

from ..integrations.pairs import score_pairs
from .candidates import to_candidates
from .documents import Given, to_query
from .options import ServerOptions
from .replies import Scored
from .requests import RerankRequest, ScoreRequest, Scoring, SearchRequest, as_list

Rank = Callable[[Query, RankOptions], Ranking]


class Ranker:
    def __init__(self, engine: AnyEngine, options: ServerOptions, on_pairs: Callable[[Sequence[Result]], None]) -> None:
        self._engine = engine
        self._options = options
        self._on_pairs = on_pairs

    def rerank(self, request: RerankRequest, given: list[Given] | None) -> Scored:
        options = replace(
            self._rank_options(request),
            retriever_scores=request.retriever_scores,
            lower_is_better=bool(request.lower_is_better),
            fusion_weight=request.fusion_weight,
            per_page=bool(request.per_page),
            skip_unknown=bool(request.skip_unknown),
        )
        documents = None if given is None else to_candidates(given, request.rank_fields)

        def rank(query: Query, options: RankOptions) -> Ranking:
            return self._engine.rank(query, documents, request.stored(), options, self._options.allowance())

        is_fused = request.retriever_scores is not None
        return self._scored(request, to_query(request.query), options, rank, is_fused)

    def search(self, request: SearchRequest) -> Scored:
        most = self._options.max_documents
        usual = SearchOptions()
        candidates = request.candidates or min(usual.candidates, most)
        textless = min(usual.textless, max(most - candidates, 0)) if request.textless is None else request.textless
        if max(candidates, textless) > most:
            raise TooLargeError("documents", most)

        def rank(query: Query, options: RankOptions) -> Ranking:
            return self._engine.search(query, SearchOptions(candidates, textless), options, self._options.allowance())

        options = replace(self._rank_options(request), fusion_weight=request.fusion_weight)
        return self._scored(request, to_query(request.query), options, rank, is_fused=True)

    def score(self, request: ScoreRequest) -> Scored:
        queries = list(map(to_query, as_list(request.queries)))
        documents = to_candidates(as_list(request.documents))
        if len(queries) not in (1, len(documents)):
            raise SkimrankError(f"give one query, or one for each of the {len(documents)} documents")
        allowance = self._options.allowance()
        warnings: set[str] = set()

        def rank_run(query: str | list[Element], own: list[Inline]) -> list[Result]:
            def rank(query: Query, options: RankOptions) -> Ranking:
                return self._engine.rank(query, own, None, options, allowance)

            scored = self._scored(request, query, self._rank_options(request), rank, is_fused=False)
            warnings.update(scored.warnings)
            return scored.results

        queries *= len(documents) if len(queries) == 1 else 1
        results = Ranking(score_pairs(rank_run, zip(queries, documents, strict=True)))
        return Scored(results, sorted(warnings))

    def _rank_options(self, request: Scoring) -> RankOptions:
        named = request.model if request.model in (self._engine.settings.adapters or {}) else None
        return RankOptions(
            mode=request.mode or self._options.mode,
            instruction=request.asked_instruction or self._options.instruction,
            rescore=request.rescore or self._options.rescore,
            max_document_tokens=request.max_tokens_per_doc or None,
            adapter=request.adapter or named,
        )

    def _scored(
        self, request: Scoring, query: str | list[Element], options: RankOptions, rank: Rank, is_fused: bool
    ) -> Scored:
        warnings = []
        if request.max_tokens_per_query and (cut := self._cut_query(query, request.max_tokens_per_query)) != query:
            request.check_cut("the query")
            query = cut
            warnings.append(f"truncated the query to {request.max_tokens_per_query} tokens")
        if (pair_tokens := request.truncate_prompt_tokens or 0) > 0:
            options = replace(options, max_document_tokens=self._document_room(query, pair_tokens, options))
        results = rank(query, options)
        self._on_pairs(results)
        if truncated := [result.index for result in results if result.truncated]:
            request.check_cut(f"document {min(truncated)}")
        if request.raw_scores or request.use_activation is False:
            # Under fusion or a cascade, the model's own logits would not agree with the order.
            is_mixed = is_fused or options.mode == "cascade"
            for result in results:
                result.score = _logit(result.score) if is_mixed else result.logit
        return Scored(results, warnings)

    def _cut_query(self, query: str | list[Element], tokens: int) -> str | list[Element]:
        """Only its texts are cut, and each on its own."""
        if tokens >= self._engine.facts.pair_tokens:  # a query that long is refused, cut or not
            return query
        if isinstance(query, str):
            return self._engine.shortened(query, tokens)
        return [self._engine.shortened(each, tokens) if isinstance(each, str) else each for each in query]

    def _document_room(self, query: Query, pair_tokens: int, options: RankOptions) -> int:
        room = pair_tokens - self._engine.prompt_tokens(query, options.instruction)
        if room < 8:
            raise SkimrankError(f"truncate_prompt_tokens leaves no room: the prompt takes {pair_tokens - room} tokens")
        return min(room, options.max_document_tokens or room)


def _logit(score: float) -> float:
    score = min(max(score, 1e-300), 1 - 1e-16)
    return math.log(score / (1 - score))
