"""The flags that say how files and tables are read, and the notes on what was not."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skimrank_engine.errors import listed

from .output import note

if TYPE_CHECKING:
    from skimrank_engine.api.files import DocumentFiles

IdColumn = Annotated[str | None, typer.Option(help="A table's column of ids.")]
TitleColumn = Annotated[str | None, typer.Option(help="A table's column of titles, which go before the text.")]
TextColumn = Annotated[str | None, typer.Option(help="A table's column of text.")]
ImageColumn = Annotated[str | None, typer.Option(help="A table's column of images, or of their paths.")]
FileColumn = Annotated[str | None, typer.Option(help="A table's column of paths to the documents.")]


def document_files(paths: Sequence[Path], encoding: str, prefix: str = "", **columns: str | None) -> "DocumentFiles":
    from skimrank_engine.api.files import DocumentFiles

    chosen = {field: name for field, name in columns.items() if name is not None}
    return DocumentFiles(paths, prefix=prefix, encoding=encoding, columns=chosen)


def note_unread(files: "DocumentFiles") -> None:
    """After a pass over them."""
    if files.skipped:
        names = listed([str(path) for path in files.skipped])
        note(f"skipping what is not text, a PDF or an image, or lies beside a BEIR corpus: {names}")
    for table, columns in files.unread_columns.items():
        note(f"{table}: not reading the columns {listed(columns)}; see --text-column and --id-column")
