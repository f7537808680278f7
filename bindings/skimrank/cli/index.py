from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skimrank_engine.api.values import IndexCounts, IndexingError
from skimrank_engine.errors import SkimrankError, listed, printable
from skimrank_engine.settings import Settings

from .files import FileColumn, IdColumn, ImageColumn, TextColumn, TitleColumn, document_files, note_unread
from .options import Encoding, Instruction, load, model_flags
from .output import readable_bytes

if TYPE_CHECKING:
    from skimrank_engine.engine import Estimate


@model_flags()
def index(
    settings: Settings,
    sources: Annotated[list[Path], typer.Argument(help="Files, folders, tables or BEIR folders.")],
    prefix: Annotated[str, typer.Option(help="Goes before every id: 2024 makes 2024/report.txt.")] = "",
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite other documents that have these ids.")] = False,
    prune: Annotated[bool, typer.Option("--prune", help="Remove what has gone from these sources.")] = False,
    prefixes: Annotated[
        bool, typer.Option("--prefixes", help="Also store exact mode's keys and values, which are large.")
    ] = False,
    encoding: Encoding = "utf-8",
    id_column: IdColumn = None,
    title_column: TitleColumn = None,
    text_column: TextColumn = None,
    image_column: ImageColumn = None,
    file_column: FileColumn = None,
    instruction: Instruction = None,
) -> None:
    """Encode documents into a store. Run it again to resume, or to update what has changed."""
    if settings.store is None:
        raise SkimrankError("index needs --store, the folder to keep the documents in")
    documents = document_files(
        sources,
        encoding,
        prefix,
        id=id_column,
        title=title_column,
        text=text_column,
        image=image_column,
        file=file_column,
    )

    def announce(estimate: "Estimate") -> None:
        note_unread(documents)
        if not estimate.documents:
            raise SkimrankError(f"no documents in {listed([str(path) for path in sources])}")
        print(f"{estimate.documents:,} documents; the store will grow by about {readable_bytes(estimate.bytes)}")
        if estimate.prefix_bytes:
            print(f"prefixes take about {readable_bytes(estimate.prefix_bytes)} of that")

    def report(counts: IndexCounts) -> None:
        removed = f", {counts.removed:,} removed" if counts.removed or prune else ""
        print(f"{counts.added:,} added, {counts.replaced:,} replaced, {counts.unchanged:,} unchanged{removed}")
        print(f"{printable(settings.store)} now holds {reranker.count():,} documents")

    with load(settings) as reranker:
        try:
            report(
                reranker.index(
                    documents,
                    instruction=instruction,
                    replace=replace,
                    prefixes=prefixes,
                    prune=prune,
                    on_estimate=announce,
                )
            )
        except IndexingError as error:
            report(error.counts)
            raise
