import re
from pathlib import Path
from typing import Annotated

import typer

from skimrank_engine.errors import blame, printable
from skimrank_engine.settings import Settings

from .options import Encoding, model_flags
from .output import note


@model_flags("model", "adapter", "font_size", "line_spacing", "max_pixels")
def render(
    settings: Settings,
    files: Annotated[list[Path], typer.Argument(help="Files, folders or tables.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the pages.")] = Path("rendered"),
    encoding: Encoding = "utf-8",
) -> None:
    """Write each page as a PNG, as the model would see it. It needs the model's configuration, not its weights."""
    from skimrank_engine.api.files import DocumentFiles, progress_bar
    from skimrank_engine.engine import Renderer

    renderer = Renderer(settings)
    documents = list(DocumentFiles(files, encoding=encoding))
    if renderer.text_as == "tokens":
        note("note: this model reads plain text as tokens unless it is given --text-as pixels")
    with blame(output, OSError):
        output.mkdir(parents=True, exist_ok=True)
    stems: set[str] = set()
    with progress_bar("rendering", len(documents), "documents") as bar:
        for id_, document in documents:
            stem = re.sub(r"[^\w.-]", "_", id_)[-100:]
            while stem.lower() in stems:
                stem += "_"
            stems.add(stem.lower())
            pages = renderer.pages(id_, document, lambda warning: note(f"warning: {warning}"))
            for number, image in enumerate(pages, 1):
                path = output / f"{stem}-{number:03}.png"
                with blame(path, OSError):
                    image.save(path, compress_level=3)
                bar.write(printable(path))
            bar.update()
