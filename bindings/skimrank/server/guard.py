"""What every request passes before a route sees it: the key or the host, the content type, and the body's limits."""

import ipaddress
import secrets
import time
from collections.abc import Callable
from urllib.parse import unquote_to_bytes

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skimrank_engine.api.values import TooLargeError
from skimrank_engine.errors import blame

from .errors import error_reply
from .options import ServerOptions
from .starting import LIVENESS, READINESS, is_read
from .uploads import Uploads

# No public DNS record can give out these names.
_OWN_NAMES = ("localhost", "host.docker.internal", "host.containers.internal")
# Some clients ask for the last three before they rank. Whatever is not listed needs the API key.
_RANK_KEY_PATHS = {
    *("/rerank", "/v1/rerank", "/v2/rerank", "/score", "/v1/score", "/v1/search"),
    *("/v1/locate", "/info", "/v1/models"),
}


def media_type(headers: Headers) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def _bears(headers: Headers, key: str | None) -> bool:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if key is None or scheme.lower() != "bearer":
        return False
    return secrets.compare_digest(token.strip().encode("latin-1"), key.strip().encode())


class Guard:
    """Plain ASGI, since Starlette's `BaseHTTPMiddleware` costs a task for each request."""

    def __init__(self, app: ASGIApp, options: ServerOptions, on_reply: Callable[[str, int, float], None]) -> None:
        self._app, self._options, self._on_reply = app, options, on_reply
        self._names = {*_OWN_NAMES, *map(str.lower, options.allowed_hosts)}
        self._uploads = Uploads(options)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = time.perf_counter()
        status = 0

        async def watched_send(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            self._check(scope, Headers(scope=scope))
            with self._uploads.limited(receive) as limited_receive:
                await self._app(scope, limited_receive, watched_send)
        except Exception as error:
            if status:
                raise
            await error_reply(error, scope)(scope, receive, watched_send)
        finally:
            self._on_reply(getattr(scope.get("route"), "path_format", "other"), status, time.perf_counter() - started)

    def _check(self, scope: Scope, headers: Headers) -> None:
        if is_read(scope, LIVENESS, READINESS):
            return
        if self._options.api_key:
            self._check_key(scope, headers)
        elif not self._is_own(headers.get("host", "")):
            raise HTTPException(403, "with no API key, the Host must be this machine, or be named by --allowed-host")
        # A web page may post a form or plain text anywhere. For JSON, its browser asks first, and is refused.
        if scope["method"] == "POST" and media_type(headers) != "application/json":
            raise HTTPException(415, "send `Content-Type: application/json`")
        # A route's pattern would match before a final newline, and so name another document.
        if "\n" in scope["path"]:
            raise HTTPException(400, "a path holds no control characters")
        # The server turns every other byte into U+FFFD, so different ids would name one document.
        with blame("a path must be percent-encoded UTF-8", UnicodeError):
            unquote_to_bytes(scope.get("raw_path") or b"").decode()
        if int(headers.get("content-length", 0)) > self._options.max_body_bytes:
            raise TooLargeError("bytes", self._options.max_body_bytes)

    def _check_key(self, scope: Scope, headers: Headers) -> None:
        if _bears(headers, self._options.api_key):
            return
        if not _bears(headers, self._options.rank_key):
            raise HTTPException(401, "send the API key as `Authorization: Bearer KEY`")
        if scope["path"] not in _RANK_KEY_PATHS:
            raise HTTPException(403, "this key can only rank")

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
