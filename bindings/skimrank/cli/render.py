import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skimrank_engine.api.values import Page, PageOptions
from skimrank_engine.errors import SkimrankError, blame, printable
from skimrank_engine.settings import Settings

from .files import document_files, locate_pages
from .options import Encoding, model_flags
from .output import note

if TYPE_CHECKING:
    from PIL import Image

    from skimrank_engine.api.files import Located

# An image, with its document's id and its number.
Drawn = tuple[str, int, "Image.Image"]


@model_flags("model", "adapter", "revision", "adapter_revision", "store", "font_size", "line_spacing", "max_pixels")
def render(
    settings: Settings,
    files: Annotated[list[Path] | None, typer.Argument(help="Files, folders or tables.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the pages.")] = Path("rendered"),
    pages: Annotated[
        list[int] | None, typer.Option("--page", help="Only this page, as a reader sees it. Repeat it.")
    ] = None,
    ids: Annotated[list[str] | None, typer.Option("--id", help="A document in --store, in place of files.")] = None,
    size: Annotated[int | None, typer.Option(help="A page's longer side in pixels. Default: 150 dpi.")] = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Write pages as PNG files: all of them as the model would see them, or with --page one at any size."""
    from skimrank_engine.api.files import progress_bar, stored_pages

    located = list(locate_pages(files or [], partial(document_files, encoding=encoding)))
    numbers: Sequence[int | None] = pages or [None]
    documents: list[tuple[str, Iterator[Drawn]]]
    if files and not ids and (pages or any(page is not None for _, page in located)):
        asked = [(item, numbers if page is None else [page]) for item, page in located]
        documents = [(item.where, _numbered(_file_pages(item, own, size))) for item, own in asked]
    elif files and not ids:
        if size is not None:
            raise SkimrankError("--size goes with --page; the size that the model sees is set by --max-pixels")
        documents = _as_the_model_sees(settings, [item for item, _ in located])
    elif ids and settings.store and not files:
        wanted = [(id_, page) for id_ in ids for page in pages] if pages else ids
        documents = [("", _numbered(stored_pages(settings.store, wanted, size)))]
    else:
        raise SkimrankError("give either files to render, or a --store and some of its --id")

    stems: dict[tuple[str, str], str] = {}
    taken: set[str] = set()
    with progress_bar("rendering", len(documents), "documents") as bar:
        for place, drawn in documents:
            for id_, number, image in drawn:
                if (place, id_) not in stems:
                    stems[place, id_] = _new_stem(id_, taken)
                path = output / f"{stems[place, id_]}-{number:03}.png"
                with blame(path, OSError):
                    output.mkdir(parents=True, exist_ok=True)
                    image.save(path, compress_level=3)
                bar.write(printable(path))
            bar.update()


def _as_the_model_sees(settings: Settings, located: Sequence["Located"]) -> list[tuple[str, Iterator[Drawn]]]:
    """It needs the model's configuration, not its weights."""
    from skimrank_engine.engine import Renderer

    renderer = Renderer(settings)
    if renderer.text_as == "tokens":
        note("note: this model reads plain text as tokens unless it is given --text-as pixels")

    def drawn(item: "Located") -> Iterator[Drawn]:
        images = renderer.pages(item.id, item.document, lambda warning: note(f"warning: {warning}"))
        return ((item.id, number, image) for number, image in enumerate(images, 1))

    return [(item.where, drawn(item)) for item in located]


def _file_pages(item: "Located", numbers: Sequence[int | None], size: int | None) -> Iterator[Page]:
    from skimrank_engine.api.files import Limits, read_named, read_page

    source = read_named(item.document, repr(item.id), Limits())
    for number in numbers:
        yield read_page(item.id, source, PageOptions(number, size), Limits())


def _numbered(pages: Iterator[Page]) -> Iterator[Drawn]:
    for page in pages:
        if page.truncated:
            note(f"warning: {page.id}: only the start of its text is drawn")
        yield page.id, page.number or 1, page.image


def _new_stem(id_: str, taken: set[str]) -> str:
    stem = re.sub(r"[^\w.-]", "_", id_)[-100:]
    while stem.lower() in taken:
        stem += "_"
    taken.add(stem.lower())
    return stem
