from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from skimrank_engine.errors import SkimrankError
from skimrank_engine.results import Result
from skimrank_engine.settings import DEFAULT_RESCORE, Mode, Settings

from .options import Instruction, Json, load, model_flags
from .output import note, print_json, print_table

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
    instruction: Instruction = None,
    as_json: Json = False,
) -> None:
    """Rank files, or stored documents, against a query."""
    from skimrank_engine.inputs.corpora import DocumentFiles

    paths = [*(files or []), *([SAMPLES] if samples else [])]
    if bool(paths) == bool(ids or (settings.store and not paths)):
        raise SkimrankError("give either files to rank, or a --store and optionally some of its --id")
    named = list(DocumentFiles(paths))
    with load(settings) as reranker:
        names = [name for name, _ in named] if paths else ids or list(reranker.ids())
        results = reranker.rank(
            query,
            [document for _, document in named] if paths else None,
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


def _where(result: Result) -> str:
    part = result.parts[result.best_part]
    if result.truncated:
        return "truncated"
    if part.page is not None:
        return f"page {part.page}"
    return f"characters {part.start}-{part.end}" if len(result.parts) > 1 and part.start is not None else ""
