"""What `rank` and `search` share: how a query is given, and how its results are printed."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skimrank_engine.api.values import Result
from skimrank_engine.settings import Mode

from .output import note, print_json, print_table

if TYPE_CHECKING:
    from skimrank_engine.engine import Query

QueryImages = Annotated[
    list[Path] | None, typer.Option("--query-image", help='An image in the query; its text may then be "".')
]
ModeFlag = Annotated[Mode, typer.Option(help="fast and cascade need `skimrank calibrate`.")]
Rescore = Annotated[int, typer.Option(help="How many a cascade scores exactly.")]
FusionWeight = Annotated[float | None, typer.Option(help="The model's share of a fused score.")]
TopK = Annotated[int | None, typer.Option(help="Show only the best few.")]


def query_of(text: str, images: Sequence[Path] | None) -> "Query":
    if not images:
        return text
    return [*images, text] if text else [*images]


def print_results(results: Sequence[Result], names: Sequence[str], as_json: bool, per_page: bool = False) -> None:
    """`names` has one for each result."""
    named = list(zip(results, names, strict=True))
    if as_json:
        print_json([asdict(result) | {"id": name, "page": result.page} for result, name in named])
        return
    rows = [
        (number, f"{result.score:.4f}", f"{result.logit:+.2f}", name, _where(result, per_page))
        for number, (result, name) in enumerate(named, 1)
    ]
    print_table(("rank", "score", "logit", "document", "best part"), rows)
    # Each page of a document has all its warnings.
    for name, warning in dict.fromkeys((name, warning) for result, name in named for warning in result.warnings):
        note(f"warning: {name}: {warning}")


def _where(result: Result, per_page: bool = False) -> str:
    part = result.parts[result.best_part]
    places = [] if part.page is None else [f"page {part.page}"]
    if part.box:
        left, top, right, bottom = part.box
        if bottom - top < 1:
            places.append(f"{top:.0%}-{bottom:.0%} down")
        if right - left < 1:
            places.append(f"{left:.0%}-{right:.0%} across")
    if not places and (per_page or len(result.parts) > 1) and part.start is not None:
        places.append(f"characters {part.start}-{part.end}")
    if result.truncated:
        places.append("truncated")
    return ", ".join(places)
