"""What routes share: reading a JSON body, and doing blocking work for only as long as the client waits."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from skimrank_engine.allowance import TooLargeError

from .errors import json_reply
from .requests import COUNTED
from .service import Service


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


class _JsonRequest(Request):
    async def json(self) -> Any:
        """Stricter than the standard parser, which lets in NaN and lone surrogates that no reply could echo."""
        try:
            body = from_json(await self.body(), allow_inf_nan=False)
        except ValueError as error:
            raise HTTPException(400, f"the body is not valid JSON: {error}") from None
        if isinstance(body, dict) and self.method == "POST":
            self.state.tei = body.get("texts") is not None
            # Before validation, which would build a model for each.
            limit = service_of(self).options.max_documents
            if any(isinstance(many := body.get(name), list | dict) and len(many) > limit for name in COUNTED):
                raise HTTPException(413, str(TooLargeError("documents", limit)))
        return body


class JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def read_and_handle(request: Request) -> Response:
            request = _JsonRequest(request.scope, request.receive)
            if self.body_field:
                await request.body()  # here, since FastAPI would turn any error while reading it into a 400
            return await handle(request)

        return read_and_handle


async def answer(request: Request, work: Callable[[], object]) -> Response:
    """Replies with what `work` returns. If the client disconnects first, its waiting jobs are dropped."""
    service = service_of(request)
    service.check_ready()

    def timed() -> Response:
        started = time.perf_counter()
        body = work()
        return json_reply(body, headers={"Server-Timing": f"work;dur={(time.perf_counter() - started) * 1e3:.3f}"})

    async def disconnection() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, gone = asyncio.create_task(service.reranker.pending.run(timed)), asyncio.create_task(disconnection())
    try:
        await asyncio.wait((working, gone), return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        gone.cancel()
