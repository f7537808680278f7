"""The flags that say how files and tables are read, and the notes on what was not."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skimrank_engine.api.values import split_page
from skimrank_engine.errors import listed

from .output import note

if TYPE_CHECKING:
    from skimrank_engine.api.files import DocumentFiles, Located

IdColumn = Annotated[str | None, typer.Option(help="A table's column of ids.")]
TitleColumn = Annotated[str | None, typer.Option(help="A table's column of titles, which go before the text.")]
TextColumn = Annotated[str | None, typer.Option(help="A table's column of text.")]
ImageColumn = Annotated[str | None, typer.Option(help="A table's column of images, or of their paths.")]
FileColumn = Annotated[str | None, typer.Option(help="A table's column of paths to the documents.")]


def document_files(paths: Sequence[Path], encoding: str, prefix: str = "", **columns: str | None) -> "DocumentFiles":
    from skimrank_engine.api.files import DocumentFiles

    chosen = {field: name for field, name in columns.items() if name is not None}
    return DocumentFiles(paths, prefix=prefix, encoding=encoding, columns=chosen)


def locate_pages(
    paths: Sequence[Path], read: Callable[[Sequence[Path]], "DocumentFiles"]
) -> Iterator[tuple["Located", int | None]]:
    """Each document in these paths, with the page that `deck.pdf#page=3` asks for."""
    for page, group in groupby(map(_split_path, paths), key=lambda split: split[1]):
        files = read([path for path, _ in group])
        yield from ((located, page) for located in files.located())
        note_unread(files)


def _split_path(path: Path) -> tuple[Path, int | None]:
    """A file whose own name looks like a page's keeps it."""
    split = None if os.path.lexists(path) else split_page(str(path))
    return (Path(split[0]), split[1]) if split else (path, None)


def note_unread(files: "DocumentFiles") -> None:
    """After a pass over them."""
    if files.skipped:
        names = listed([str(path) for path in files.skipped])
        kinds = "links to folders, and files of other kinds (Office, HTML and rst need the `office` extra)"
        note(f"skipping {kinds}, or that lie beside a BEIR corpus: {names}")
    for table, columns in files.unread_columns.items():
        note(f"{table}: not reading the columns {listed(columns)}; see --text-column and --id-column")
    for workbook, sheets in files.unread_sheets.items():
        note(f"{workbook}: read as a table of documents, without the sheets {listed(sheets)}")
