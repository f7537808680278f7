"""What the routes ask of the reranker. These methods block, and run on the threads of `Reranker.pending`."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from fastapi import HTTPException
from scipy.special import logit

from skimrank_engine.api.files import Document
from skimrank_engine.api.values import Allowance, Result
from skimrank_engine.engine import RankOptions
from skimrank_engine.errors import SkimrankError

from ..integrations.pairs import score_pairs
from ..reranker import Reranker
from .calibration import Calibrations
from .documents import Given, content_parts, to_document, to_query
from .metrics import Metrics
from .options import ServerOptions
from .replies import ModelCard, ModelList, Scored, StoredDocument
from .requests import RerankRequest, ScoreRequest, Scoring, as_list


class Service:
    def __init__(self, reranker: Reranker, options: ServerOptions) -> None:
        self.reranker, self.engine, self.options = reranker, reranker.engine, options
        model = Path(self.engine.settings.model).expanduser()
        # A folder's path is nobody's business but the operator's.
        self.name = options.name or (model.resolve().name if model.is_dir() else str(self.engine.settings.model))
        self.metrics = Metrics(reranker)
        self.calibrations = Calibrations(reranker, options.instruction)
        self._started = int(time.time())
        self.warm = False
        self.failure: Exception | None = None  # of the warm-up

    def warm_up(self) -> None:
        try:
            self.reranker.warm_up(self.options.mode, self.options.instruction)
        except Exception as error:
            self.failure = error
        else:
            self.warm = True

    def check_alive(self) -> None:
        if self.failure:
            raise HTTPException(503, f"the warm-up failed with {type(self.failure).__name__}")
        if trouble := self.engine.stopped():
            raise HTTPException(503, trouble)

    def check_ready(self) -> None:
        self.check_alive()
        if not self.warm:
            raise HTTPException(503, "warming up")

    def check_health(self) -> None:
        """With a shard down, the server is not healthy, and yet answers the requests that need only the others."""
        self.check_ready()
        if outage := self.engine.outage():
            raise HTTPException(503, outage)

    def rerank(self, request: RerankRequest, given: list[Given] | None) -> Scored:
        options = replace(
            self._rank_options(request),
            retriever_scores=request.retriever_scores,
            lower_is_better=bool(request.lower_is_better),
            fusion_weight=request.fusion_weight,
        )
        documents = None if given is None else _documents(given, request.rank_fields)
        query = to_query(request.query)
        return self._rank(request, query, documents, request.ids, options, self._allowance())

    def score(self, request: ScoreRequest) -> Scored:
        queries, documents = list(map(to_query, as_list(request.queries))), _documents(as_list(request.documents))
        if len(queries) not in (1, len(documents)):
            raise SkimrankError(f"give one query, or one for each of the {len(documents)} documents")
        options, allowance = self._rank_options(request), self._allowance()
        warnings: set[str] = set()

        def rank(query: str, own: list[Document]) -> list[Result]:
            scored = self._rank(request, query, own, None, options, allowance)
            warnings.update(scored.warnings)
            return scored.results

        queries *= len(documents) if len(queries) == 1 else 1
        results = list(score_pairs(rank, zip(queries, documents, strict=True)))
        return Scored(results, sorted(warnings))

    def put(self, documents: Mapping[str, Document]) -> None:
        self.engine.admit(documents, self._allowance())
        self.reranker.index(documents, instruction=self.options.instruction)

    def get(self, id_: str) -> StoredDocument:
        return {"id": id_, "content": content_parts(self.engine.source(id_))}

    def info(self) -> dict[str, object]:
        """TEI's fields, and then our own."""
        engine = self.engine
        options = self.options
        return {
            "model_id": self.name,
            "served_model_name": self.name,
            "model_sha": None,
            "model_dtype": engine.facts.dtype,
            "model_type": {"reranker": {"id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0}}},
            "max_concurrent_requests": self.reranker.pending.limit,
            "max_input_length": engine.facts.pair_tokens,
            "max_batch_tokens": engine.facts.batch_tokens,
            "max_batch_requests": None,
            "max_client_batch_size": options.max_documents,
            "auto_truncate": True,
            "tokenization_workers": self.reranker.pending.limit,
            "version": version("skimrank"),
            "mode": options.mode,
            "backend": engine.settings.backend,
            "shards": engine.facts.shards,
            "stored_documents": engine.count(),
            "request_limits": {
                "bytes": options.max_body_bytes,
                "documents": options.max_documents,
                "pages": options.max_pages,
                "tokens": options.max_tokens,
            },
            "document_limits": engine.limits,
        }

    def models(self) -> ModelList:
        model: ModelCard = {
            "id": self.name,
            "object": "model",
            "created": self._started,
            "owned_by": "skimrank",
            "parent": None,
            "max_model_len": self.engine.facts.pair_tokens,
        }
        adapters = [model | {"id": name, "parent": self.name} for name in self.engine.settings.adapters or {}]
        return {"object": "list", "data": [model, *adapters]}

    def _allowance(self) -> Allowance:
        return Allowance(self.options.max_pages, self.options.max_tokens)

    def _rank_options(self, request: Scoring) -> RankOptions:
        named = request.model if request.model in (self.engine.settings.adapters or {}) else None
        return RankOptions(
            mode=request.mode or self.options.mode,
            instruction=request.asked_instruction or self.options.instruction,
            rescore=request.rescore or self.options.rescore,
            max_document_tokens=request.max_tokens_per_doc or None,
            adapter=request.adapter or named,
        )

    def _rank(
        self,
        request: Scoring,
        query: str,
        documents: Sequence[Document] | None,
        ids: Sequence[str] | None,
        options: RankOptions,
        allowance: Allowance,
    ) -> Scored:
        warnings = []
        if request.max_tokens_per_query and (cut := self._cut_query(query, request.max_tokens_per_query)) != query:
            request.check_cut("the query")
            query, warnings = cut, [f"truncated the query to {request.max_tokens_per_query} tokens"]
        if (pair_tokens := request.truncate_prompt_tokens or 0) > 0:
            options = replace(options, max_document_tokens=self._document_room(query, pair_tokens, options))
        results = self.engine.rank(query, documents, ids, options, allowance)
        self.metrics.count_pairs(results)
        if truncated := [result.index for result in results if result.truncated]:
            request.check_cut(f"document {min(truncated)}")
        if request.raw_scores or request.use_activation is False:
            # Under fusion or a cascade, the model's own logits would not agree with the order.
            mixed = options.retriever_scores is not None or options.mode == "cascade"
            for result in results:
                result.score = float(logit(min(max(result.score, 1e-300), 1 - 1e-16))) if mixed else result.logit
        return Scored(results, warnings)

    def _cut_query(self, query: str, tokens: int) -> str:
        if tokens >= self.engine.facts.pair_tokens:  # a query that long is refused, cut or not
            return query
        return self.engine.shortened(query, tokens)

    def _document_room(self, query: str, pair_tokens: int, options: RankOptions) -> int:
        room = pair_tokens - self.engine.prompt_tokens(query, options.instruction)
        if room < 8:
            raise SkimrankError(f"truncate_prompt_tokens leaves no room: the prompt takes {pair_tokens - room} tokens")
        return min(room, options.max_document_tokens or room)


def _documents(given: Sequence[Given], rank_fields: Sequence[str] | None = None) -> list[Document]:
    return [to_document(document, f"document {index}", rank_fields) for index, document in enumerate(given)]
