"""Routes that score."""

from fastapi import APIRouter, Request, Response

from ..replies import RerankReply, ScoreReply, TeiRanked, rerank_reply, score_reply, tei_reply
from ..requests import RerankRequest, ScoreRequest
from ..routing import JsonRoute, answer, service_of

router = APIRouter(route_class=JsonRoute)


@router.post("/rerank", response_model=RerankReply | list[TeiRanked])
@router.post("/v2/rerank", response_model=RerankReply | list[TeiRanked])
@router.post("/v1/rerank", response_model=RerankReply | list[TeiRanked])
async def rerank(request: Request, body: RerankRequest) -> Response:
    """Ranks documents, best first."""
    service, given = service_of(request), body.given()

    def work() -> object:
        scored = service.rerank(body, given)
        if body.texts is not None:
            return tei_reply(body, body.texts, scored)
        return rerank_reply(body, given, scored, service.name)

    return await answer(request, work)


@router.post("/score", response_model=ScoreReply)
@router.post("/v1/score", response_model=ScoreReply)
async def score(request: Request, body: ScoreRequest) -> Response:
    """Scores pairs, in the order given."""
    service = service_of(request)
    return await answer(request, lambda: score_reply(service.score(body), service.name))
