"""Which pages a document has, and at what size, found without drawing any; and then drawing them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from PIL import Image

from ..errors import SkimrankError
from ..hashing import digest
from ..settings import TextAs
from ..streams import batches
from . import fonts, images, pdf
from .drawing import draw_text
from .geometry import Box, PageFormat, Size
from .source import Limits, Source
from .typesetting import MissingGlyphError, is_blank, lines
from .workers import in_worker

# Raise it when a document would be planned otherwise. Stored layouts are then made again from their sources.
PLANNER = 1


class Sheet(NamedTuple):
    """One raster: an image, a PDF page, or a page of rendered text. With the source, it is enough to draw it."""

    item: int
    page: int
    width: int
    height: int
    start: int | None = None  # the characters of rendered text
    end: int | None = None
    fonts: str = ""  # a digest of the fonts that it depends on
    box: Box | None = None  # the part of the page that it shows; None is all

    @property
    def size(self) -> Size:
        return self.width, self.height

    def key(self, source: str) -> str:
        """Stored visual tokens are found by it, so a whole page's must never change."""
        return digest(source, self if self.box else self[:-1])


@dataclass
class Section:
    """What is read together: one page of a paged file, or all of a document's loose text and images."""

    sheets: list[Sheet]
    text: str = ""  # goes in as tokens
    item: int | None = None
    page: int | None = None  # from 1


@dataclass
class Plan:
    sections: list[Section] = field(default_factory=list)
    text_as: TextAs | None = None
    warnings: list[str] = field(default_factory=list)
    uses_installed_fonts: bool = False


def plan_document(source: Source, page: PageFormat, text_as: TextAs, limits: Limits) -> Plan:
    plan, loose = Plan(), Section([])
    for index, item in enumerate(source.items):
        if item.kind == "text":
            continue
        if item.kind == "pdf":
            sheets = _pdf_sheets(plan, index, item.data, page, limits)
        else:
            sheets = _image_sheets(index, item.data, page, limits)
        if item.kind == "image" and len(sheets) == 1:
            loose.sheets += sheets
        else:
            plan.sections += [Section([sheet], item=index, page=sheet.page + 1) for sheet in sheets]
    if not all(is_blank(item.text) for item in source.items if item.kind == "text"):
        _add_text(plan, loose, source, page, text_as, limits)
    if loose.sheets or loose.text or not plan.sections:
        plan.sections.insert(0, loose)
    limits.check("pages", sum(len(section.sheets) for section in plan.sections))
    return plan


def joined_text(source: Source) -> str:
    return "\n".join(item.text for item in source.items if item.kind == "text")


def searchable_text(source: Source, pdf_pages: int) -> str:
    """Its text, then the text layer of each PDF's first pages."""
    layers = [in_worker(pdf.text_layer, item.data, pdf_pages) for item in source.items if item.kind == "pdf"]
    return "\n".join([joined_text(source), *layers])


def _pdf_sheets(plan: Plan, index: int, data: bytes, page: PageFormat, limits: Limits) -> list[Sheet]:
    sizes, absent = in_worker(pdf.survey, data, limits)
    if not sizes or min(map(min, sizes)) <= 0:
        raise SkimrankError("the PDF has no pages, or a page with no area")
    if absent:
        plan.uses_installed_fonts = True
        plan.warnings.append(f"the PDF does not embed {', '.join(absent)}; text in those fonts may be drawn wrongly")
    installed = fonts.installed_digest() if absent else ""
    return [Sheet(index, number, *page.fit_page(*size), fonts=installed) for number, size in enumerate(sizes)]


def _image_sheets(index: int, data: bytes, page: PageFormat, limits: Limits) -> list[Sheet]:
    image, sheets = images.open_image(data), []
    limits.check("pages", count := images.page_count(image))
    for number in range(count):
        images.turn_to(image, number)
        limits.check("pixels", image.width * image.height)
        sheets.append(Sheet(index, number, *page.fit_image(*images.viewed_size(image))))
    return sheets


def _add_text(plan: Plan, loose: Section, source: Source, page: PageFormat, text_as: TextAs, limits: Limits) -> None:
    text, plan.text_as = joined_text(source), text_as
    if text_as == "pixels":
        try:
            loose.sheets += _text_sheets(plan, text, page, limits)
            return
        except MissingGlyphError as error:
            codes = " ".join(f"U+{ord(character):04X}" for character in error.args[0][:8])
            plan.warnings.append(f"no installed font can draw {codes}, so the text went in as tokens")
            plan.text_as, plan.uses_installed_fonts = "tokens", True
    loose.text = text


def _text_sheets(plan: Plan, text: str, page: PageFormat, limits: Limits) -> list[Sheet]:
    sheets: list[Sheet] = []
    for typeset in batches(lines(text, page.font_pixels, page.text_side), lambda _: page.line_height, page.text_side):
        limits.check("pages", len(sheets) + 1)
        used = {(run.font, run.shaped) for line in typeset for run in line.runs}
        plan.uses_installed_fonts |= used != {(fonts.ROBOTO, False)}
        faces = sorted((fonts.file_digest(font), shaped) for font, shaped in used)
        drawn_with = digest(faces, page.font_pixels, page.line_height)
        size = page.canvas((page.text_side, len(typeset) * page.line_height))
        sheets.append(Sheet(0, len(sheets), *size, typeset[0].start, typeset[-1].end, drawn_with))
    return sheets


def draw_sheets(source: Source, sheets: Sequence[Sheet], page: PageFormat) -> list[Image.Image]:
    """Each sheet as the model sees it, padded to its canvas."""
    drawn: dict[Sheet, Image.Image] = {}
    text = joined_text(source)
    for sheet in sheets:
        if sheet in drawn:
            continue
        item = source.items[sheet.item]
        if sheet.start is not None:
            drawn[sheet] = draw_text(text[sheet.start : sheet.end], sheet.size, page)
        elif item.kind == "pdf":
            siblings = [other for other in sheets if other.item == sheet.item and other.start is None]
            rasters = in_worker(pdf.rasterise, item.data, [(other.page, other.size) for other in siblings])
            drawn.update(zip(siblings, rasters, strict=True))
        else:
            image = images.turn_to(images.open_image(item.data), sheet.page)
            with images.decoding():
                drawn[sheet] = images.as_viewed(image).resize(sheet.size, Image.Resampling.BICUBIC)
    return [_padded(drawn[sheet], page.canvas(sheet.size)) for sheet in sheets]


def _padded(image: Image.Image, size: Size) -> Image.Image:
    if image.size == size:
        return image
    canvas = Image.new("RGB", size, "white")
    canvas.paste(image)
    return canvas
