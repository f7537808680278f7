"""What routes share: reading a JSON body, and doing blocking work for only as long as the client waits."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from .guard import media_type
from .parsing import check_counts, json_of
from .refusals import json_reply
from .service import Service

MANY_DOCUMENTS = "/v1/documents"
# A larger body is parsed on a thread, so that other requests go on meanwhile.
_SMALL_BODY = 1 << 20


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


class _ReadRequest(Request):
    """Read before FastAPI asks, which would turn every error into a 400, and keep JSON's bytes beside its values."""

    _value: Any = None

    async def read(self, names_documents: bool) -> None:
        body = b"".join([chunk async for chunk in self.stream()])
        kind = media_type(self.headers)
        if not body or not (kind == "application/json" or (kind.startswith("application/") and kind.endswith("+json"))):
            self._body = body
            return
        options = service_of(self).options
        parse = partial(json_of, body, options, names_documents)
        self._value = parse() if len(body) <= _SMALL_BODY else await asyncio.to_thread(parse)
        self._body = b"parsed"
        if isinstance(self._value, dict) and self.method == "POST":
            self.state.tei = self._value.get("texts") is not None
            check_counts(self._value, options.max_documents)

    async def json(self) -> Any:
        return self._value


class JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def read_and_handle(request: Request) -> Response:
            request = _ReadRequest(request.scope, request.receive)
            if self.body_field:
                await request.read(names_documents=self.path == MANY_DOCUMENTS)
            return await handle(request)

        return read_and_handle


async def answer(request: Request, work: Callable[[], object]) -> Response:
    """Replies with what `work` returns. If the client disconnects first, its waiting jobs are dropped."""
    service = service_of(request)
    service.check_ready()

    def timed() -> Response:
        service.trimmer.check()
        started = time.perf_counter()
        body = work()
        milliseconds = 1e3 * (time.perf_counter() - started)
        reply = body if isinstance(body, Response) else json_reply(body)
        reply.headers["Server-Timing"] = f"work;dur={milliseconds:.3f}"
        return reply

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
