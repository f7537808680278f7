"""From an exception to a reply that each protocol's clients can read."""

import logging
import traceback

from fastapi import Response
from fastapi.exceptions import RequestValidationError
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

from .refusals import CLIENT_GONE, refusal, tei_refusal

_log = logging.getLogger("skimrank")

_STATUSES = (
    (UnknownIdError, 404),
    (TooLargeError, 413),
    (NotFiniteError, 424),
    (OverloadedError, 429),
    (StoppedError | StoreError, 503),
    (SkimrankError, 400),
)
# A client raises these again by name, since a status alone may also come from a wrong route or a proxy.
_NAMED = (NotFiniteError, OverloadedError, StoreError, UnknownIdError)


def error_reply(error: Exception, scope: Scope) -> Response:
    status, message = explained(error)
    if scope.get("state", {}).get("tei"):
        return tei_refusal(status, message)
    if isinstance(error, IndexingError):
        return refusal(status, message, failures=error.failures, counts=error.counts)
    if kind := next((kind for kind in _NAMED if isinstance(error, kind)), None):
        return refusal(status, message, kind=kind.__name__)
    reply = refusal(status, message)
    if isinstance(error, RoutingError):
        reply.headers.update(error.headers or {})
    return reply


def explained(error: Exception) -> tuple[int, str]:
    """A status, and a message that a client may see. What it may not see goes to the log."""
    status, message = _explained(error)
    return status, message.encode(errors="replace").decode()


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
