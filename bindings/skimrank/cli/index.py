from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skimrank_engine.errors import SkimrankError, listed
from skimrank_engine.settings import Settings

from .options import Instruction, load, model_flags
from .output import note, readable_bytes

if TYPE_CHECKING:
    from skimrank_engine.indexing import Estimate


@model_flags()
def index(
    settings: Settings,
    sources: Annotated[list[Path], typer.Argument(help="Files, folders, tables or BEIR folders.")],
    instruction: Instruction = None,
) -> None:
    """Encode documents into a store. Run it again to resume, or to update what has changed."""
    from skimrank_engine.inputs.corpora import DocumentFiles

    if settings.store is None:
        raise SkimrankError("index needs --store, the folder to keep the documents in")
    documents = DocumentFiles(sources)

    def announce(estimate: "Estimate") -> None:
        if documents.skipped:
            note(f"skipping what is not text, a PDF or an image: {listed([str(path) for path in documents.skipped])}")
        if not estimate.documents:
            raise SkimrankError(f"no documents in {listed([str(path) for path in sources])}")
        print(f"{estimate.documents:,} documents; the store will grow by about {readable_bytes(estimate.bytes)}")

    with load(settings) as reranker:
        reranker.index(documents, instruction=instruction, on_estimate=announce)
        print(f"{settings.store} now holds {reranker.count():,} documents")
