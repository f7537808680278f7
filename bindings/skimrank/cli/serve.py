import gc
import logging
import signal
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import wraps
from typing import Annotated, Any

import typer

from skimrank_engine.api.values import require
from skimrank_engine.errors import SkimrankError
from skimrank_engine.settings import Mode, Settings

from ..server.logs import LogFormat, LogLevel, adopt_hub_log, start_logging
from ..server.options import DRAIN_SECONDS, PACKAGES, ServerOptions
from ..server.sockets import bind, is_loopback, url_of
from .options import Command, Instruction, importing_torch, load, model_flags, parse_size
from .output import note

_log = logging.getLogger("skimrank")

_DEFAULT = ServerOptions()
_BYTES_PER_TAG = 700  # of memory, while a Word file is converted


def _size(size: str | int) -> int:
    """typer passes a default through its parser too."""
    return parse_size(str(size))


def _logging_failure(command: Command) -> Command:
    """In a JSON log, the reason for a failed start is a line of JSON too."""

    @wraps(command)
    def logged(**values: Any) -> None:
        try:
            command(**values)
        except Exception as error:
            if values["log_format"] == "text":
                raise
            start_logging(values["log_level"], "json")
            _log.error("%s", error, exc_info=not isinstance(error, SkimrankError))
            raise typer.Exit(1) from error

    return logged


@_logging_failure
@model_flags()
def serve(
    settings: Settings,
    host: Annotated[str, typer.Option(help="Beyond this machine, set --api-key too.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    api_key: Annotated[str | None, typer.Option(help="Required of every request but the probes.")] = None,
    rank_key: Annotated[str | None, typer.Option(help="A second key, which can only rank.")] = None,
    allow_unauthenticated: Annotated[
        bool, typer.Option("--allow-unauthenticated", help="Serve beyond this machine with no API key.")
    ] = False,
    allowed_hosts: Annotated[
        list[str] | None, typer.Option("--allowed-host", help="With no key: another name that clients use. Repeat it.")
    ] = None,
    mode: Annotated[Mode, typer.Option(help="For requests that name none.")] = _DEFAULT.mode,
    rescore: Annotated[int, typer.Option(help="How many a cascade scores exactly.")] = _DEFAULT.rescore,
    instruction: Instruction = None,
    served_name: Annotated[str | None, typer.Option(help="What replies call the model.")] = None,
    max_body_bytes: Annotated[
        int, typer.Option(parser=_size, metavar="SIZE", help="Of a request.")
    ] = _DEFAULT.max_body_bytes,
    max_documents: Annotated[int, typer.Option(help="In a request.")] = _DEFAULT.max_documents,
    max_pages: Annotated[int, typer.Option(help="Over all the documents of a request.")] = _DEFAULT.max_pages,
    max_tokens: Annotated[int, typer.Option(help="Over all the documents of a request.")] = _DEFAULT.max_tokens,
    max_page_size: Annotated[
        int, typer.Option(help="In pixels, of a page that is asked for.")
    ] = _DEFAULT.max_page_size,
    max_image_pixels: Annotated[int, typer.Option(min=1, help="Of an image as it is sent.")] = 64_000_000,
    max_decoding_bytes: Annotated[
        int, typer.Option(parser=_size, metavar="SIZE", help="The memory that decoding one file may take.")
    ] = 400_000_000,
    body_seconds: Annotated[
        float, typer.Option(help="How long a request's body may pause, and its headers may take.")
    ] = _DEFAULT.body_seconds,
    drain_seconds: Annotated[int, typer.Option(min=0, help="How long a shutdown waits for requests.")] = DRAIN_SECONDS,
    access_log: Annotated[bool, typer.Option("--access-log", help="Log each request's path and status.")] = False,
    log_level: Annotated[LogLevel, typer.Option(help="debug adds each request's route, status and time.")] = "info",
    log_format: Annotated[LogFormat, typer.Option(help="json gives one object a line.")] = "text",
) -> None:
    """Serve Cohere's, Jina's, TEI's and vLLM's rerank routes over HTTP."""
    start_logging(log_level, log_format)
    announce = note if log_format == "text" else _log.info
    require("serve", *PACKAGES)
    options = ServerOptions(
        mode=mode,
        instruction=instruction,
        rescore=rescore,
        name=served_name,
        api_key=api_key,
        rank_key=rank_key,
        allowed_hosts=allowed_hosts or (["*"] if allow_unauthenticated else []),
        max_body_bytes=max_body_bytes,
        max_documents=max_documents,
        max_pages=max_pages,
        max_tokens=max_tokens,
        max_page_size=max_page_size,
        body_seconds=body_seconds,
    )
    if not (api_key or allow_unauthenticated or is_loopback(host)):
        raise SkimrankError(
            f"anyone who can reach {host} could read and delete documents: set --api-key or SKIMRANK_API_KEY, "
            "or pass --allow-unauthenticated"
        )
    _exit_on_sigterm()
    # In this order, so that the server answers what is under way before the model is closed.
    with bind(host, port) as bound, ExitStack() as loaded:
        from ..server.running import Server

        with Server(bound, options, drain_seconds, access_log) as server:
            announce(f"listening at {url_of(bound)}")

            with importing_torch():
                from skimrank_engine.api.files import Limits

                from ..server.app import create_app

            adopt_hub_log()
            limits = Limits(
                bytes=max_body_bytes,
                pages=max(max_pages, Limits.pages),  # a request may ask for a few pages of a longer file
                pixels=max_image_pixels,
                decoding_bytes=max_decoding_bytes,
                tags=max_decoding_bytes // _BYTES_PER_TAG,
            )
            reranker = loaded.enter_context(load(replace(settings, progress=False), limits=limits))
            _exit_on_sigterm()  # a local Ray has put its own handler there, which would stop it under the replicas
            server.open(create_app(reranker, options))
            gc.freeze()  # or each full collection would stall requests to walk through all of torch
            announce(f"ready at {url_of(bound)}")
            server.wait()


def _exit_on_sigterm() -> None:
    def exit_once(*_: object) -> None:
        signal.signal(signal.SIGTERM, lambda *_: None)  # a second must not cut the first's draining short
        sys.exit()

    signal.signal(signal.SIGTERM, exit_once)
