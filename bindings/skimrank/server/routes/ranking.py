"""Routes that score."""

from fastapi import APIRouter, Request, Response

from ..replies import (
    RerankReply,
    ScoreReply,
    SearchReply,
    TeiRanked,
    rerank_reply,
    score_reply,
    search_reply,
    tei_reply,
)
from ..requests import RerankRequest, ScoreRequest, SearchRequest
from ..routing import JsonRoute, answer, service_of

router = APIRouter(route_class=JsonRoute)


@router.post("/rerank", response_model=RerankReply | list[TeiRanked])
@router.post("/v2/rerank", response_model=RerankReply | list[TeiRanked])
@router.post("/v1/rerank", response_model=RerankReply | list[TeiRanked])
async def rerank(request: Request, body: RerankRequest) -> Response:
    """Ranks documents, best first."""
    service, given = service_of(request), body.given()

    def work() -> object:
        scored = service.ranker.rerank(body, given)
        if body.texts is not None:
            return tei_reply(body, body.texts, scored)
        return rerank_reply(body, given, scored, service.name)

    return await answer(request, work)


@router.post("/v1/search", response_model=SearchReply)
async def search(request: Request, body: SearchRequest) -> Response:
    """The best stored pages by BM25, reranked and fused."""
    service = service_of(request)
    return await answer(request, lambda: search_reply(body, service.ranker.search(body), service.name))


@router.post("/score", response_model=ScoreReply)
@router.post("/v1/score", response_model=ScoreReply)
async def score(request: Request, body: ScoreRequest) -> Response:
    """Scores pairs, in the order given."""
    service = service_of(request)
    return await answer(request, lambda: score_reply(service.ranker.score(body), service.name))
