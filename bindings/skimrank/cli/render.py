import re
from pathlib import Path
from typing import Annotated

import typer

from skimrank_engine.errors import SkimrankError, blame
from skimrank_engine.settings import Settings

from .options import model_flags
from .output import note


@model_flags("model", "adapter", "font_size", "line_spacing", "max_pixels")
def render(
    settings: Settings,
    files: Annotated[list[Path], typer.Argument(help="Files, folders or tables.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the pages.")] = Path("rendered"),
) -> None:
    """Write each page as a PNG, as the model would see it. It needs the model's configuration, not its weights."""
    from skimrank_engine.base.streams import batches, progress_bar
    from skimrank_engine.datasets.corpora import DocumentFiles
    from skimrank_engine.documents.plan import draw_sheets, plan_document
    from skimrank_engine.documents.source import Limits, document_name, read_source
    from skimrank_engine.models.profile import load_profile

    profile, limits, documents = load_profile(settings), Limits(), list(DocumentFiles(files))
    if profile.text_as == "tokens":
        note("note: this model reads plain text as tokens unless it is given --text-as pixels")
    with blame(output, OSError):
        output.mkdir(parents=True, exist_ok=True)
    stems: set[str] = set()
    with progress_bar("rendering", len(documents), "documents") as bar:
        for id_, document in documents:
            name, stem = document_name(document, repr(id_)), re.sub(r"[^\w.-]", "_", id_)[-100:]
            while stem.lower() in stems:
                stem += "_"
            stems.add(stem.lower())
            source = read_source(document, name, limits)
            with blame(name, SkimrankError, OSError):
                plan = plan_document(source, profile.page, "pixels", limits)
                groups = batches((sheet for section in plan.sections for sheet in section.sheets), lambda _: 1, 16)
                pages = (image for sheets in groups for image in draw_sheets(source, sheets, profile.page))
                for number, image in enumerate(pages, 1):
                    image.save(path := output / f"{stem}-{number:03}.png", compress_level=3)
                    bar.write(str(path))
            for warning in plan.warnings:
                note(f"warning: {name}: {warning}")
            bar.update()
