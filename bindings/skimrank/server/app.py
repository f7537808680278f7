"""The ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException as RoutingError

from ..reranker import Reranker
from .errors import error_reply
from .guard import Guard
from .options import ServerOptions
from .routes import operating, ranking, stored
from .service import Service

_ERROR = {"description": "An error, with its cause in `message`, or in `error` for TEI's requests."}

router = APIRouter(responses={"4XX": _ERROR, "5XX": _ERROR})
for _routes in (ranking, stored, operating):
    router.include_router(_routes.router)


def create_app(reranker: Reranker, options: ServerOptions | None = None) -> FastAPI:
    """An ASGI application. It warms up when its lifespan starts, and the caller closes `reranker`."""
    service = Service(reranker, options or ServerOptions())

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        # In the background, so that probes are answered meanwhile.
        warming = asyncio.create_task(asyncio.to_thread(service.warm_up))
        yield
        await warming
        await asyncio.to_thread(service.calibrations.close)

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
