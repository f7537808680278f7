"""The application on a socket, under uvicorn."""

import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from .connections import timing_headers
from .options import DRAIN_SECONDS
from .service import Service
from .sockets import bind, url_of


class Server(uvicorn.Server):
    """Says when it is ready, and stops if the warm-up fails. When told to stop, it first answers what is under way."""

    def __init__(self, app: FastAPI, on_ready: Callable[[], object], drain_seconds: int, access_log: bool) -> None:
        self._service: Service = app.state.service
        config = uvicorn.Config(
            app,
            http=timing_headers(self._service.options.body_seconds),
            lifespan="on",
            log_config=None,
            access_log=access_log,
            ws="none",
            timeout_graceful_shutdown=drain_seconds,
            # Longer than the minute after which balancers drop an idle connection, so that they never reuse a dead one.
            timeout_keep_alive=75,
        )
        super().__init__(config)
        self._on_ready: Callable[[], object] | None = on_ready

    def serve_on(self, bound: socket.socket) -> None:
        self.run([bound])
        if self._service.failure:
            raise self._service.failure

    async def on_tick(self, counter: int) -> bool:
        if self._on_ready and self._service.warm:
            self._on_ready()
            self._on_ready = None
        return await super().on_tick(counter) or self._service.failure is not None


@contextmanager
def in_background(app: FastAPI) -> Iterator[str]:
    """Serves from a thread, on a free port of 127.0.0.1. Gives the URL once the server is ready."""
    ready: Future[None] = Future()
    server = Server(app, lambda: ready.set_result(None), DRAIN_SECONDS, access_log=False)
    with bind("127.0.0.1", 0) as bound, ThreadPoolExecutor(1, "skimrank-http") as thread:
        url, serving = url_of(bound), thread.submit(server.serve_on, bound)
        try:
            for first in wait((ready, serving), return_when="FIRST_COMPLETED").done:
                first.result()
            yield url
        finally:
            server.should_exit = True
