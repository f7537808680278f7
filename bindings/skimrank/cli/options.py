"""`Reranker`'s arguments as flags, for every command that loads a model."""

import gc
import inspect
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import Field, fields
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from skimrank_engine.settings import Settings

if TYPE_CHECKING:
    from ..reranker import Reranker

Command = Callable[..., None]

# What `load` makes instead of a `Reranker`: this is how `skimrank cluster` runs the same commands.
LOADER: ContextVar[Callable[..., "Reranker"]] = ContextVar("loader")

Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Instruction = Annotated[str | None, typer.Option(help="Replaces the model's default instruction.")]
Encoding = Annotated[str, typer.Option(help="Of text files and tables that have no byte-order mark, as cp1252.")]


def parse_size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([KMGT])(I?))?B?", text.upper())):
        raise typer.BadParameter(f"{text!r} is not a size such as 500MB or 8GiB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " KMGT".index(match[2] or " "))


def parse_pair(text: str) -> tuple[str, Any]:
    """The value is read as JSON where it is that, and is otherwise a string."""
    name, equals, value = text.partition("=")
    if not equals:
        raise typer.BadParameter(f"{text!r} is not NAME=VALUE")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _flag(field: "Field[Any]") -> inspect.Parameter:
    kind: Any = field.type
    parsing: dict[str, Any] = {}
    if field.name.endswith("_bytes"):
        parsing = {"parser": parse_size, "metavar": "SIZE"}
    elif Mapping[str, Any] in get_args(kind):
        kind, parsing = list[str] | None, {"parser": parse_pair, "metavar": "NAME=VALUE"}
    elif str in get_args(kind):  # typer takes no union of str and Path
        kind = str | None
    annotation = Annotated[kind, typer.Option(help=field.metadata["help"], **parsing)]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation)


def model_flags(*only: str) -> Callable[[Command], Command]:
    """Replaces a command's `settings` parameter with a flag for each field of `Settings`, or for `only` these."""
    flags = [_flag(field) for field in fields(Settings) if not only or field.name in only]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_settings(**values: Any) -> None:
            chosen = {flag.name: values.pop(flag.name) for flag in flags}
            chosen |= {name: dict(pairs) for name, pairs in chosen.items() if isinstance(pairs, list)}
            command(settings=Settings(**chosen), **values)

        own = [
            parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "settings"
        ]
        with_settings.__annotations__ = {parameter.name: parameter.annotation for parameter in own + flags}
        with_settings.__signature__ = inspect.Signature(own + flags)  # type: ignore[attr-defined]
        return with_settings

    return decorate


def require_store(settings: Settings) -> None:
    """For a command that only reads the store, before `load`, which would make a new one under a mistyped name."""
    from skimrank_engine.api import files

    if settings.store is not None:
        files.require_store(settings.store)


@contextmanager
def importing_torch() -> Iterator[None]:
    """Modules live for good. Left alone, the collector walks them again and again as they load, and at the exit."""
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def load(settings: Settings, **more: Any) -> "Reranker":
    with importing_torch():
        from ..reranker import Reranker

    return LOADER.get(Reranker)(**vars(settings), **more)
