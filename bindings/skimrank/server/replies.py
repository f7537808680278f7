"""Reply bodies. They are plain dictionaries, which cost far less to build than models."""

import time
import uuid
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, NotRequired, cast

from typing_extensions import TypedDict  # pydantic cannot read Python 3.11's own

from skimrank_engine.api.values import Box, Part, Result
from skimrank_engine.settings import Mode

from .documents import Given, echoed
from .requests import RerankRequest


class Scored(NamedTuple):
    results: list[Result]
    warnings: list[str]  # about the request as a whole


class Details(TypedDict):
    index: int
    logit: float
    truncated: bool
    mode: Mode
    id: NotRequired[str]
    page: NotRequired[int]
    box: NotRequired[Box]
    warnings: NotRequired[Sequence[str]]
    parts: NotRequired[list[Part]]


class Ranked(Details):
    relevance_score: float
    document: NotRequired[dict[str, Any]]


class TeiRanked(Details):
    score: float
    text: NotRequired[str]


class PairScore(Details):
    object: Literal["score"]
    score: float


class Usage(TypedDict):
    prompt_tokens: int
    total_tokens: int


class Meta(TypedDict):
    warnings: list[str]


class Envelope(TypedDict):
    id: str
    object: Literal["list"]
    created: int
    model: str
    usage: Usage
    meta: NotRequired[Meta]


class RerankReply(Envelope):
    results: list[Ranked]


class ScoreReply(Envelope):
    data: list[PairScore]


class StoredDocument(TypedDict):
    id: str
    content: list[dict[str, object]]


class ModelCard(TypedDict):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    parent: str | None  # of an adapter
    max_model_len: int


class ModelList(TypedDict):
    object: Literal["list"]
    data: list[ModelCard]


def rerank_reply(request: RerankRequest, given: list[Given] | None, scored: Scored, model: str) -> RerankReply:
    results = []
    for result in scored.results[: request.top_n or None]:
        row = cast(Ranked, {"relevance_score": result.score, **_details(result, request.return_parts)})
        if given is not None and request.return_documents is not False:
            row["document"] = echoed(given[result.index])
        results.append(row)
    return {**_envelope(scored, model), "results": results}


def tei_reply(request: RerankRequest, texts: list[str], scored: Scored) -> list[TeiRanked]:
    results = []
    for result in scored.results[: request.top_n or None]:
        row = cast(TeiRanked, {"score": result.score, **_details(result, request.return_parts)})
        if request.return_text:
            row["text"] = texts[result.index]
        if scored.warnings:  # a bare array has no other place for them
            row["warnings"] = [*scored.warnings, *result.warnings]
        results.append(row)
    return results


def score_reply(scored: Scored, model: str) -> ScoreReply:
    data: list[PairScore] = [
        {"object": "score", "score": result.score, **_details(result)} for result in scored.results
    ]
    return {**_envelope(scored, model), "data": data}


def _details(result: Result, with_parts: bool | None = False) -> Details:
    details: Details = {
        "index": result.index,
        "logit": result.logit,
        "truncated": result.truncated,
        "mode": result.mode,
    }
    if result.id is not None:
        details["id"] = result.id
    if (page := result.page) is not None:
        details["page"] = page
    if (box := result.parts[result.best_part].box) is not None:
        details["box"] = box
    if result.warnings:
        details["warnings"] = result.warnings
    if with_parts:
        details["parts"] = result.parts
    return details


def _envelope(scored: Scored, model: str) -> Envelope:
    tokens = sum(result.tokens for result in scored.results)
    envelope: Envelope = {
        "id": uuid.uuid4().hex,
        "object": "list",
        "created": int(time.time()),
        "model": model,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }
    warnings = list(scored.warnings)
    if cut := sum(result.truncated for result in scored.results):
        warnings.append(f"truncated {cut} of {len(scored.results)} documents")
    if warnings:
        envelope["meta"] = {"warnings": warnings}
    return envelope
