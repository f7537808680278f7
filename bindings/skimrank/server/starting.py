"""What answers while the model loads. It loads nothing heavy itself."""

from starlette.types import Receive, Scope, Send

from .refusals import json_reply, refusal

LIVENESS = "/live"
READINESS = "/health"
ALIVE = {"status": "alive"}


def is_read(scope: Scope, *paths: str) -> bool:
    return scope["method"] in ("GET", "HEAD") and scope["path"] in paths


async def loading(scope: Scope, receive: Receive, send: Send) -> None:
    reply = json_reply(ALIVE) if is_read(scope, LIVENESS) else refusal(503, "loading the model")
    await reply(scope, receive, send)
