"""What every request passes before a route sees it: the key or the host, the content type, and the body's size."""

import ipaddress
import secrets
import time
from collections.abc import Callable

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skimrank_engine.allowance import TooLargeError
from skimrank_engine.errors import OverloadedError

from .errors import error_reply
from .options import ServerOptions

# No public DNS record can give out these names.
_OWN_NAMES = ("localhost", "host.docker.internal", "host.containers.internal")
# Memory is bounded by this many of the largest bodies, however many requests are pending.
_BODIES_AT_ONCE = 8


def media_type(headers: Headers) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


class Guard:
    """Plain ASGI, since Starlette's `BaseHTTPMiddleware` costs a task for each request."""

    def __init__(self, app: ASGIApp, options: ServerOptions, on_reply: Callable[[str, int, float], None]) -> None:
        self._app, self._options, self._on_reply = app, options, on_reply
        self._names = {*_OWN_NAMES, *map(str.lower, options.allowed_hosts)}
        self._held = 0  # bytes of the bodies of requests under way

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, size, status = time.perf_counter(), 0, 0
        limit = self._options.max_body_bytes

        async def counted_receive() -> Message:
            nonlocal size
            message = await receive()
            more = len(message.get("body", b""))
            size, self._held = size + more, self._held + more
            if size > limit:
                raise TooLargeError("bytes", limit)
            if more and self._held > limit * _BODIES_AT_ONCE:
                raise OverloadedError("too many large requests are pending; try again shortly")
            return message

        async def watched_send(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            self._check(scope, Headers(scope=scope))
            await self._app(scope, counted_receive, watched_send)
        except Exception as error:
            if status:
                raise
            await error_reply(error, scope)(scope, receive, watched_send)
        finally:
            self._held -= size
            self._on_reply(getattr(scope.get("route"), "path_format", "other"), status, time.perf_counter() - started)

    def _check(self, scope: Scope, headers: Headers) -> None:
        if scope["path"] == "/health" and scope["method"] in ("GET", "HEAD"):
            return
        if key := (self._options.api_key or "").strip():
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(token.strip().encode("latin-1"), key.encode()):
                raise HTTPException(401, "send the API key as `Authorization: Bearer KEY`")
        elif not self._is_own(headers.get("host", "")):
            raise HTTPException(403, "with no API key, the Host must be this machine, or be named by --allowed-host")
        # A web page may post a form or plain text anywhere. For JSON, its browser asks first, and is refused.
        if scope["method"] == "POST" and media_type(headers) != "application/json":
            raise HTTPException(415, "send `Content-Type: application/json`")
        # A route's pattern would match before a final newline, and so name another document.
        if "\n" in scope["path"]:
            raise HTTPException(400, "a path holds no control characters")
        if int(headers.get("content-length", 0)) > self._options.max_body_bytes:
            raise TooLargeError("bytes", self._options.max_body_bytes)

    def _is_own(self, host: str) -> bool:
        """A web page can point its own name at this machine and then read replies, but it cannot forge an address."""
        name = (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]).lower()
        if name in self._names or "*" in self._names:
            return True
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return False
        return True
