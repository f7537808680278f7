"""From an exception to a reply that each protocol's clients can read."""

import logging
import traceback
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException as RoutingError
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from skimrank_engine.api.values import IndexingError, TooLargeError
from skimrank_engine.engine import StoppedError
from skimrank_engine.errors import (
    NotFiniteError,
    OverloadedError,
    SkimrankError,
    StoreError,
    UnknownIdError,
)

_log = logging.getLogger("skimrank")

CLIENT_GONE = 499  # nginx's convention; only the metrics see it
_STATUSES = (
    (UnknownIdError, 404),
    (TooLargeError, 413),
    (NotFiniteError, 424),
    (OverloadedError, 429),
    (StoppedError | StoreError, 503),
    (SkimrankError, 400),
)
_TEI_KINDS = {424: "Backend", 429: "Overloaded", 500: "Backend", 503: "Unhealthy"}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


def json_reply(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(body, inf_nan_mode="null"), status, headers, "application/json")


def error_reply(error: Exception, scope: Scope) -> Response:
    status, message = _explained(error)
    headers = _HEADERS.get(status) or (error.headers if isinstance(error, RoutingError) else None)
    message = message.encode(errors="replace").decode()
    if scope.get("state", {}).get("tei"):
        body: dict[str, Any] = {"error": message, "error_type": _TEI_KINDS.get(status, "Validation")}
        return json_reply(body, 422 if status in (400, 413) else status, headers)
    kind = "ClientGone" if status == CLIENT_GONE else HTTPStatus(status).phrase.replace(" ", "")
    # Cohere's clients read `message`, Jina's `detail`, and vLLM's `error`.
    body = {"message": message, "detail": message}
    body["error"] = {"message": message, "type": f"{kind}Error", "param": None, "code": status}
    if isinstance(error, IndexingError):
        body["failures"] = error.failures
    return json_reply(body, status, headers)


def _explained(error: Exception) -> tuple[int, str]:
    if isinstance(error, RoutingError):
        return error.status_code, error.detail
    if isinstance(error, ClientDisconnect):
        return CLIENT_GONE, "the client disconnected"
    if isinstance(error, RequestValidationError):
        # Of a union's complaints, the deepest is about the shape that was meant.
        problem = max(error.errors(), key=lambda problem: len(problem["loc"]))
        path = [str(step) for step in problem["loc"][1:] if isinstance(step, int) or _is_field(step)]
        return 400, f"{'.'.join(path) or 'the body'}: {problem['msg']}"
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)
    if isinstance(error, StoreError):
        _log.error("%s", error)
    elif cause := error if status == 500 else isinstance(error, StoppedError) and error.__cause__:
        # Not its message, which may quote a query or a document.
        _log.error("%s\n%s", type(cause).__name__, "".join(traceback.format_tb(cause.__traceback__)))
    return status, f"the server failed with {type(error).__name__}; see its log" if status == 500 else str(error)


def _is_field(step: str) -> bool:
    """pydantic also puts the members of a union in a location."""
    return step.isidentifier() and step.islower() and step not in ("str", "bytes")
