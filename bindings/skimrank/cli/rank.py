from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skimrank_engine.api.values import Result
from skimrank_engine.errors import SkimrankError, listed
from skimrank_engine.settings import DEFAULT_RESCORE, Mode, Settings

from .files import FileColumn, IdColumn, ImageColumn, TextColumn, TitleColumn, document_files, note_unread
from .options import Encoding, Instruction, Json, load, model_flags, require_store
from .output import note, print_json, print_table

if TYPE_CHECKING:
    from skimrank_engine.api.files import Located

SAMPLES = Path(__file__).parent.parent / "samples"


@model_flags()
def rank(
    settings: Settings,
    query: str,
    files: Annotated[list[Path] | None, typer.Argument(help="Files, folders or tables. With none: the store.")] = None,
    ids: Annotated[list[str] | None, typer.Option("--id", help="A stored document to rank. Repeat it.")] = None,
    samples: Annotated[bool, typer.Option("--samples", help="Rank the sample files that come with skimrank.")] = False,
    top_k: Annotated[int | None, typer.Option(help="Show only the best few.")] = None,
    mode: Annotated[Mode, typer.Option(help="fast and cascade need `skimrank calibrate`.")] = "exact",
    rescore: Annotated[int, typer.Option(help="How many a cascade scores exactly.")] = DEFAULT_RESCORE,
    retriever_scores: Annotated[
        list[float] | None, typer.Option("--retriever-score", help="To fuse: one for each candidate, in order.")
    ] = None,
    lower_is_better: Annotated[bool, typer.Option("--lower-is-better", help="Those scores are distances.")] = False,
    fusion_weight: Annotated[float | None, typer.Option(help="The model's share of a fused score.")] = None,
    encoding: Encoding = "utf-8",
    id_column: IdColumn = None,
    title_column: TitleColumn = None,
    text_column: TextColumn = None,
    image_column: ImageColumn = None,
    file_column: FileColumn = None,
    instruction: Instruction = None,
    as_json: Json = False,
) -> None:
    """Rank files, or stored documents, against a query."""
    paths = [*(files or []), *([SAMPLES] if samples else [])]
    if bool(paths) == bool(ids or (settings.store and not paths)):
        raise SkimrankError("give either files to rank, or a --store and optionally some of its --id")
    # Beside files, a store is only their cache, and may be new unless its readout is needed.
    if not paths or (mode != "exact" and not settings.readout):
        require_store(settings)
    documents = document_files(
        paths, encoding, id=id_column, title=title_column, text=text_column, image=image_column, file=file_column
    )
    located = list(documents.located())
    note_unread(documents)
    if paths and not located:
        raise SkimrankError(f"no documents in {listed([str(path) for path in paths])}")
    with load(settings) as reranker:
        names = _names(located) if paths else ids or list(reranker.ids())
        results = reranker.rank(
            query,
            [item.document for item in located] if paths else None,
            ids=None if paths else names,
            top_k=top_k,
            mode=mode,
            instruction=instruction,
            retriever_scores=retriever_scores,
            lower_is_better=lower_is_better,
            fusion_weight=fusion_weight,
            rescore=rescore,
        )
    if as_json:
        print_json([asdict(result) | {"id": names[result.index], "page": result.page} for result in results])
        return
    rows = [(n, f"{r.score:.4f}", f"{r.logit:+.2f}", names[r.index], _where(r)) for n, r in enumerate(results, 1)]
    print_table(("rank", "score", "logit", "document", "best part"), rows)
    for result in results:
        for warning in result.warnings:
            note(f"warning: {names[result.index]}: {warning}")


def _names(located: list["Located"]) -> list[str]:
    """Their ids, but where two share one, their places."""
    uses = Counter(item.id for item in located)
    return [item.id if uses[item.id] == 1 else item.where for item in located]


def _where(result: Result) -> str:
    part = result.parts[result.best_part]
    if result.truncated:
        return "truncated"
    places = [] if part.page is None else [f"page {part.page}"]
    if part.box:
        left, top, right, bottom = part.box
        if bottom - top < 1:
            places.append(f"{top:.0%}-{bottom:.0%} down")
        if right - left < 1:
            places.append(f"{left:.0%}-{right:.0%} across")
    if not places and len(result.parts) > 1 and part.start is not None:
        places.append(f"characters {part.start}-{part.end}")
    return ", ".join(places)
