"""A document's pages as the model would see them. It needs the model's configuration, not its weights."""

from collections.abc import Callable, Iterator

from PIL import Image

from ..base.streams import batches
from ..documents.plan import draw_sheets, plan_document
from ..documents.source import Document, Limits, document_name, read_source
from ..errors import SkimrankError, blame
from ..models.profile import load_profile
from ..settings import Settings

_SHEETS_AT_ONCE = 16


class Renderer:
    def __init__(self, settings: Settings) -> None:
        profile = load_profile(settings)
        if profile.description.vision is None:
            raise SkimrankError(f"{profile.files.name}: it reads only text, so it sees no pages; --page draws one")
        self._page = profile.page
        self._limits = Limits()
        self.text_as = profile.text_as  # how the model takes plain text, which is drawn here either way

    def pages(self, id_: str, document: Document, warn: Callable[[str], object]) -> Iterator[Image.Image]:
        name = document_name(document, repr(id_))
        source = read_source(document, name, self._limits)
        with blame(name, SkimrankError, OSError):
            plan = plan_document(source, self._page, "pixels", self._limits)
            sheets = (sheet for section in plan.sections for sheet in section.sheets)
            for group in batches(sheets, lambda _: 1, _SHEETS_AT_ONCE):
                yield from draw_sheets(source, group, self._page)
        for warning in plan.warnings:
            warn(f"{name}: {warning}")
