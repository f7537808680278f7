"""Reply bodies. They are plain dictionaries, which cost far less to build than models."""

import time
import uuid
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, NotRequired, cast

from typing_extensions import TypedDict  # pydantic cannot read Python 3.11's own

from skimrank_engine.api.values import Box, IndexCounts, Part, Ranking, Result
from skimrank_engine.settings import Mode, TextAs

from .candidates import GivenId, from_id
from .documents import Given, echoed
from .requests import Ordering, RerankRequest


class Scored(NamedTuple):
    results: Ranking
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
    best_part: NotRequired[int]
    text_as: NotRequired[TextAs | None]
    tokens: NotRequired[int]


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
    unknown: NotRequired[list[GivenId]]


class SearchReply(Envelope):
    results: list[Ranked]
    left_out: int  # pages that have no text, and were not scored


class ScoreReply(Envelope):
    data: list[PairScore]


class StoredDocument(TypedDict):
    id: str
    content: list[dict[str, object]]


class PutReply(TypedDict):
    ids: list[str]
    counts: IndexCounts


class ListedDocument(TypedDict):
    id: str
    pages: int
    textless_pages: int


class Listing(TypedDict):
    documents: list[ListedDocument]
    next: str | None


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
    reply = cast(RerankReply, {**_envelope(scored, model), "results": _ranked(request, scored)})
    if given is not None and request.return_documents is not False:
        echoing = set()  # a document's text goes with its best page only, or a reply could be its square
        for row in reply["results"]:
            if row["index"] not in echoing:
                row["document"] = echoed(given[row["index"]])
                echoing.add(row["index"])
    if request.skip_unknown:
        reply["unknown"] = list(map(from_id, scored.results.unknown))
    return reply


def search_reply(request: Ordering, scored: Scored, model: str) -> SearchReply:
    return {**_envelope(scored, model), "results": _ranked(request, scored), "left_out": scored.results.left_out}


def _ranked(request: Ordering, scored: Scored) -> list[Ranked]:
    return [
        cast(Ranked, {"relevance_score": result.score, **_details(result, request.return_parts)})
        for result in scored.results[: request.top_n or None]
    ]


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
        details["best_part"] = result.best_part
        details["text_as"] = result.text_as
        details["tokens"] = result.tokens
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
    if scored.results.unknown:
        warnings.append(f"skipped {len(scored.results.unknown)} unknown ids")
    if scored.results.left_out:
        warnings.append(f"left out {scored.results.left_out} pages that have no text")
    if warnings:
        envelope["meta"] = {"warnings": warnings}
    return envelope
