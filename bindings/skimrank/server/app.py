"""The routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Annotated

from fastapi import APIRouter, Body, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException as RoutingError

from ..reranker import Reranker
from .documents import Given, to_document
from .errors import error_reply, json_reply
from .guard import Guard, media_type
from .options import ServerOptions
from .parsing import text_of
from .replies import RerankReply, ScoreReply, StoredDocument, TeiRanked, rerank_reply, score_reply, tei_reply
from .requests import PutRequest, RerankRequest, ScoreRequest
from .routing import MANY_DOCUMENTS, JsonRoute, answer, service_of
from .service import Service

_DOCUMENT = "/v1/documents/{id:path}"
_ERROR = {"description": "An error, with its cause in `message`, or in `error` for TEI's requests."}

router = APIRouter(route_class=JsonRoute, responses={"4XX": _ERROR, "5XX": _ERROR})


def create_app(reranker: Reranker, options: ServerOptions | None = None) -> FastAPI:
    """An ASGI application. It warms up when its lifespan starts, and the caller closes `reranker`."""
    service = Service(reranker, options or ServerOptions())

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        # In the background, so that /health can answer meanwhile.
        warming = asyncio.create_task(asyncio.to_thread(service.warm_up))
        yield
        await warming

    async def refuse(request: Request, error: Exception) -> Response:
        return error_reply(error, request.scope)

    app = FastAPI(
        title="skimrank",
        version=version("skimrank"),
        lifespan=lifespan,
        exception_handlers={RoutingError: refuse, RequestValidationError: refuse},
        # Those pages load their scripts from a third party. /openapi.json remains.
        docs_url=None,
        redoc_url=None,
    )
    app.state.service = service
    app.include_router(router)
    app.add_middleware(Guard, options=service.options, on_reply=service.metrics.count_reply)
    return app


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


@router.post(MANY_DOCUMENTS, response_model=dict[str, list[str]])
async def put_documents(request: Request, body: PutRequest) -> Response:
    """Stores documents by id. If some cannot be read, the rest are stored and `failures` names those."""

    def work() -> object:
        service_of(request).put({id_: to_document(given, repr(id_)) for id_, given in body.documents.items()})
        return {"ids": list(body.documents)}

    return await answer(request, work)


@router.put(_DOCUMENT, response_model=dict[str, str])
async def put_document(request: Request, id: str, body: Annotated[Given | bytes, Body()]) -> Response:
    """Stores one document, replacing any with this id. The body is JSON, or text, or a PDF or an image as it is."""

    def work() -> object:
        if not isinstance(body, bytes):
            document = to_document(body, repr(id))
        elif media_type(request.headers).startswith("text/"):
            document = text_of(body, request.headers["content-type"], repr(id))
        else:
            document = body
        service_of(request).put({id: document})
        return {"id": id}

    return await answer(request, work)


@router.get(_DOCUMENT, response_model=StoredDocument)
async def get_document(request: Request, id: str) -> Response:
    return await answer(request, lambda: service_of(request).get(id))


@router.delete(_DOCUMENT, response_model=dict[str, str])
async def delete_document(request: Request, id: str) -> Response:
    """Removes a document and everything derived from it."""

    def work() -> object:
        service_of(request).reranker.delete([id])
        return {"id": id}

    return await answer(request, work)


@router.head("/health", include_in_schema=False)
@router.get("/health")
async def health(request: Request) -> Response:
    await asyncio.to_thread(service_of(request).check_health)
    return json_reply({"status": "ready"})


@router.get("/info")
def info(request: Request) -> Response:
    return json_reply(service_of(request).info())


@router.get("/metrics", response_class=Response)
def metrics(request: Request) -> Response:
    return Response(generate_latest(service_of(request).metrics.registry), media_type=CONTENT_TYPE_LATEST)
