"""A socket under uvicorn, on a thread of its own, so that it answers while the main thread loads the model."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from skimrank_engine.errors import SkimrankError

from .connections import timing_headers
from .options import DRAIN_SECONDS, ServerOptions
from .sockets import bind, url_of
from .starting import loading

if TYPE_CHECKING:
    from fastapi import FastAPI

    from .service import Service


class Server:
    """It answers from the start of its context. At the end, it first answers what is under way."""

    def __init__(self, bound: socket.socket, options: ServerOptions, drain_seconds: int, access_log: bool) -> None:
        self.service: Service | None = None
        self._app: ASGIApp = loading
        config = uvicorn.Config(
            self._answer,
            interface="asgi3",
            http=timing_headers(options.body_seconds),
            lifespan="off",
            log_config=None,
            access_log=access_log,
            ws="none",
            timeout_graceful_shutdown=drain_seconds,
            # Longer than the minute after which balancers drop an idle connection, so that they never reuse a dead one.
            timeout_keep_alive=75,
        )
        config.load()  # here, since two threads that import at once can meet each other's half-made modules
        self._uvicorn = uvicorn.Server(config)
        self._stopped = threading.Event()
        # A daemon, so that a second Ctrl-C need not wait for the requests under way.
        self._thread = threading.Thread(target=self._run, args=[bound], name="skimrank-http", daemon=True)

    def open(self, app: "FastAPI") -> None:
        """Hands requests to `app`, and returns once it is warm."""
        service: Service = app.state.service
        self.service = service
        self._app = app
        service.warm_up()
        if service.failure:
            raise service.failure

    def wait(self) -> None:
        """Until a signal's handler raises."""
        # Python handles signals only on the main thread, and one that lands on another does not end a wait.
        while not self._stopped.wait(0.2):
            pass
        raise SkimrankError("the HTTP server stopped; see its log")

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._uvicorn.should_exit = True
        if self.service:
            self.service.calibrations.cancel()
        self._thread.join()
        if self.service:
            self.service.calibrations.close()

    def _run(self, bound: socket.socket) -> None:
        try:
            self._uvicorn.run([bound])
        finally:
            self._stopped.set()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)


@contextmanager
def in_background(app: "FastAPI") -> Iterator[str]:
    """Serves on a free port of 127.0.0.1. Gives the URL once the server is ready."""
    with bind("127.0.0.1", 0) as bound, Server(bound, app.state.service.options, DRAIN_SECONDS, False) as server:
        server.open(app)
        yield url_of(bound)
