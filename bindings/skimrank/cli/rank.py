from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skimrank_engine.errors import SkimrankError, listed
from skimrank_engine.settings import DEFAULT_RESCORE, Settings

from .files import FileColumn, IdColumn, ImageColumn, TextColumn, TitleColumn, document_files, locate_pages
from .options import Encoding, Instruction, Json, load, model_flags, require_store
from .output import note
from .results import FusionWeight, ModeFlag, QueryImages, Rescore, TopK, print_results, query_of

if TYPE_CHECKING:
    from skimrank_engine.api.files import Located

SAMPLES = Path(__file__).parent.parent / "samples"


@model_flags()
def rank(
    settings: Settings,
    query: str,
    files: Annotated[
        list[Path] | None, typer.Argument(help="Files, folders, tables, or FILE#page=3. With none: the store.")
    ] = None,
    ids: Annotated[
        list[str] | None, typer.Option("--id", help="A stored document, or a page as ID#page=3. Repeat it.")
    ] = None,
    samples: Annotated[bool, typer.Option("--samples", help="Rank the sample files that come with skimrank.")] = False,
    query_images: QueryImages = None,
    per_page: Annotated[bool, typer.Option("--per-page", help="Give a result for each page or window.")] = False,
    skip_unknown: Annotated[bool, typer.Option("--skip-unknown", help="Report ids not stored, and go on.")] = False,
    top_k: TopK = None,
    mode: ModeFlag = "exact",
    rescore: Rescore = DEFAULT_RESCORE,
    retriever_scores: Annotated[
        list[float] | None, typer.Option("--retriever-score", help="To fuse: one for each candidate, in order.")
    ] = None,
    lower_is_better: Annotated[bool, typer.Option("--lower-is-better", help="Those scores are distances.")] = False,
    fusion_weight: FusionWeight = None,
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
    read = partial(
        document_files,
        encoding=encoding,
        id=id_column,
        title=title_column,
        text=text_column,
        image=image_column,
        file=file_column,
    )
    located = list(locate_pages(paths, read))
    if paths and not located:
        raise SkimrankError(f"no documents in {listed([str(path) for path in paths])}")
    with load(settings) as reranker:
        results = reranker.rank(
            query_of(query, query_images),
            [(item.document, page) for item, page in located] if paths else None,
            ids=None if paths else ids or list(reranker.ids()),
            top_k=top_k,
            mode=mode,
            instruction=instruction,
            retriever_scores=retriever_scores,
            lower_is_better=lower_is_better,
            fusion_weight=fusion_weight,
            rescore=rescore,
            per_page=per_page,
            skip_unknown=skip_unknown,
        )
    names = _names([item for item, _ in located])
    print_results(results, [result.id or names[result.index] for result in results], as_json, per_page)
    for id_ in results.unknown:
        note(f"skipped an unknown id: {id_}")


def _names(located: list["Located"]) -> list[str]:
    """Their ids, but where two share one, their places."""
    uses = Counter(id_ for id_, _ in {(item.id, item.where) for item in located})
    return [item.id if uses[item.id] == 1 else item.where for item in located]
