"""JSON replies, and errors in a shape that each protocol's clients can read. It loads nothing heavy."""

from collections.abc import Mapping
from http import HTTPStatus

from pydantic_core import to_json
from starlette.responses import Response

CLIENT_GONE = 499  # nginx's convention; only the metrics see it
_TEI_KINDS = {424: "Backend", 429: "Overloaded", 500: "Backend", 503: "Unhealthy"}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


def json_reply(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(body, inf_nan_mode="null"), status, headers, "application/json")


def refusal(status: int, message: str, **details: object) -> Response:
    kind = "ClientGone" if status == CLIENT_GONE else HTTPStatus(status).phrase.replace(" ", "")
    error = {"message": message, "type": f"{kind}Error", "param": None, "code": status}
    # Cohere's clients read `message`, Jina's `detail`, and vLLM's `error`.
    return json_reply({"message": message, "detail": message, "error": error, **details}, status, _HEADERS.get(status))


def tei_refusal(status: int, message: str) -> Response:
    body = {"error": message, "error_type": _TEI_KINDS.get(status, "Validation")}
    return json_reply(body, 422 if status in (400, 413) else status, _HEADERS.get(status))
