"""Requests to a server, and its refusals as the errors that a `Reranker` raises."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx

from skimrank_engine.api.values import IndexCounts, IndexingError
from skimrank_engine.errors import NotFiniteError, OverloadedError, SkimrankError, StoreError, UnknownIdError, blame

from .wire import json_bytes

_CONNECTING_SECONDS = 10
_KINDS = {kind.__name__: kind for kind in (NotFiniteError, OverloadedError, StoreError, UnknownIdError)}


class ServerError(SkimrankError):
    """A refusal with no error of its own. `status` is None if the server gave no answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Transport:
    def __init__(self, url: str, api_key: str | None, timeout: float | None) -> None:
        with blame("the server's URL", httpx.InvalidURL):
            base = httpx.URL(url)
        if base.scheme not in ("http", "https") or not base.host:
            raise SkimrankError("the server's URL must start with http:// or https://")
        self._name = str(base.copy_with(username=None, password=None))
        self._options: dict[str, Any] = {
            "base_url": base,
            "headers": {"Authorization": f"Bearer {api_key.strip()}".encode()} if api_key else {},
            "timeout": httpx.Timeout(timeout, connect=_CONNECTING_SECONDS),
            "verify": httpx.create_ssl_context(),  # once, since it reads every certificate
        }
        self._http = httpx.Client(**self._options)

    def get(self, path: str, **parameters: str | int | None) -> Any:
        given = {name: value for name, value in parameters.items() if value is not None}
        with self._reaching():
            return self._value(self._http.get(path, params=given))

    def post(self, path: str, body: Mapping[str, object]) -> Any:
        with self._reaching():
            return self._value(self._http.post(path, **_content(body)))

    async def apost(self, path: str, body: Mapping[str, object]) -> Any:
        """On a connection of its own: one that is kept belongs to an event loop, which may end before the next call."""
        with self._reaching():
            async with httpx.AsyncClient(**self._options) as http:
                return self._value(await http.post(path, **_content(body)))

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        if self._http.is_closed:
            raise SkimrankError("the client is closed")
        with blame(f"the server at {self._name}", httpx.RequestError, UnicodeError, as_error=ServerError):
            yield

    def _value(self, reply: httpx.Response) -> Any:
        status = reply.status_code
        try:
            value = reply.json()
            if reply.is_success:
                return value
            message = value["message"]
        except (ValueError, KeyError, TypeError):  # a proxy's own page, or another kind of server
            raise ServerError(f"{self._name} answered {status}, and not as skimrank does", status) from None
        if "failures" in value:
            raise IndexingError(value["failures"], IndexCounts(**value["counts"]))
        if kind := _KINDS.get(value.get("kind")):
            raise kind(message)
        raise ServerError(message, status)


def _content(body: Mapping[str, object]) -> dict[str, Any]:
    return {"content": json_bytes(body), "headers": {"Content-Type": "application/json"}}
