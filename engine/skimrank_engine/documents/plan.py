"""Which pages a document has, and at what size, found without drawing any; and then drawing them."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from PIL import Image

from ..base.hashing import digest
from ..base.streams import batches
from ..errors import listed
from ..settings import TextAs
from . import fonts, images, pdf, recent
from .drawing import draw_text
from .geometry import Box, PageFormat, Size, View
from .source import Limits, Source
from .typesetting import is_blank, lines, script_without_font
from .workers import in_worker

# Raise it when a document would be planned otherwise. Stored layouts are then made again from their sources.
PLANNER = 2

_LONG_TEXT_BYTES = 64 << 10


class Sheet(NamedTuple):
    """One raster: an image, a PDF page, a window of either, or a page of text. With the source, it can be drawn."""

    item: int
    leaf: int  # from 0: which of a PDF's pages, of an image's frames, of the slides or of a text's pages
    width: int
    height: int
    start: int | None = None  # the characters of rendered text
    end: int | None = None
    fonts: str = ""  # a digest of the fonts, and whatever else its pixels depend on
    box: Box | None = None  # the part of the page that it shows; None is all

    @property
    def size(self) -> Size:
        return self.width, self.height

    @property
    def view(self) -> View:
        return View(self.size, self.box)

    def key(self, source: str) -> str:
        """Stored visual tokens are found by it, so a whole page's must never change."""
        return digest(source, self if self.box else self[:-1])


@dataclass
class PlannedSection:
    """What is read together: a page of a paged file, a window of a long page, or all the loose text and images."""

    sheets: list[Sheet]
    text: str = ""  # goes in as tokens
    item: int | None = None
    page: int | None = None  # from 1


@dataclass
class Plan:
    sections: list[PlannedSection] = field(default_factory=list)
    text_as: TextAs | None = None
    warnings: list[str] = field(default_factory=list)
    uses_installed_fonts: bool = False


def plan_document(
    source: Source, page_format: PageFormat, text_as: TextAs, limits: Limits, is_stored: bool = False
) -> Plan:
    """A stored document was accepted once, perhaps under other rules, and must go on being scored."""
    if is_stored:
        limits = replace(limits, pixels=sys.maxsize, decoding_bytes=None)
    plan = Plan()
    loose = PlannedSection([])
    for index, item in enumerate(source.items):
        if item.kind == "text":
            continue
        if item.kind == "pages":
            sections = _text_sections(plan, index, item.pages, page_format, text_as, limits)
        elif item.kind == "pdf":
            survey = in_worker(pdf.survey, item.data, limits, is_stored)
            sections = _pdf_sections(plan, index, survey, page_format)
        else:
            sections = _image_sections(index, item.data, page_format, limits)
        for section in sections:
            if section.page is None and section.sheets[0].box is None:
                loose.sheets += section.sheets
            else:
                plan.sections.append(section)
            limits.check("pages", len(loose.sheets) + len(plan.sections))
    if not all(is_blank(item.text) for item in source.items if item.kind == "text"):
        text = joined_text(source)
        if _choose_text_as(plan, text, text_as) == "pixels":
            loose.sheets += _text_sheets(plan, text, page_format, limits, _loose_item(source))
        else:
            loose.text = text
    if loose.sheets or loose.text or not plan.sections:
        plan.sections.insert(0, loose)
    limits.check("pages", sum(len(section.sheets) for section in plan.sections))
    return plan


def joined_text(source: Source) -> str:
    return "\n".join(item.text for item in source.items if item.kind == "text")


def searchable_text(source: Source, pdf_pages: int) -> str:
    """Its text, then that of each file's first pages."""
    texts = [joined_text(source)]
    for item in source.items:
        if item.kind == "pdf":
            texts += in_worker(pdf.text_layers, item.data, slice(pdf_pages))
        elif item.kind == "pages":
            texts += item.pages[:pdf_pages]
    return "\n".join(texts)


def _pdf_sections(plan: Plan, index: int, survey: pdf.Survey, page_format: PageFormat) -> Iterator[PlannedSection]:
    plan.warnings += survey.warnings
    plan.uses_installed_fonts |= any(found.lacks_fonts for found in survey.pages)
    for leaf, found in enumerate(survey.pages):
        drawn_with = fonts.installed_digest() if found.lacks_fonts else ""
        if found.mended:
            drawn_with = digest(drawn_with, "mended")
        for size, box in page_format.page_views(*found.size):
            sheet = Sheet(index, leaf, *size, fonts=drawn_with, box=box)
            yield PlannedSection([sheet], item=index, page=leaf + 1)


def _image_sections(index: int, data: bytes, page_format: PageFormat, limits: Limits) -> Iterator[PlannedSection]:
    pages = list(images.ImageFile(data).pages(limits.check))
    for page, found in enumerate(pages, 1):
        drawn_with = digest(found.treatment) if found.treatment else ""
        for size, box in page_format.image_views(*found.size):
            sheet = Sheet(index, found.frame, *size, fonts=drawn_with, box=box)
            yield PlannedSection([sheet], item=index, page=page if len(pages) > 1 else None)


def _text_sections(
    plan: Plan, index: int, pages: list[str], page_format: PageFormat, text_as: TextAs, limits: Limits
) -> Iterator[PlannedSection]:
    """Slides or sheets."""
    if blank := [str(page) for page, text in enumerate(pages, 1) if is_blank(text)]:
        plan.warnings.append(f"pictures are not read, and these slides have no text: {listed(blank)}; save it as a PDF")
    as_pixels = _choose_text_as(plan, "\n".join(pages), text_as) == "pixels"
    for leaf, text in enumerate(pages):
        sheets = _text_sheets(plan, text, page_format, limits, index) if as_pixels else []
        own = [sheet._replace(leaf=leaf) for sheet in sheets]
        yield PlannedSection(own, "" if as_pixels else text, index, leaf + 1)


def _loose_item(source: Source) -> int:
    """What the sheets of its loose text call their item. It tells them from those of slides."""
    return next(index for index, item in enumerate(source.items) if item.kind != "pages")


def _choose_text_as(plan: Plan, text: str, text_as: TextAs) -> TextAs:
    plan.text_as = plan.text_as or text_as
    if plan.text_as == "pixels" and (letters := script_without_font(text)):
        plan.warnings.append(f"no installed font can draw {_codes(letters)}, so the text went in as tokens")
        plan.text_as = "tokens"
        plan.uses_installed_fonts = True
    return plan.text_as


def _text_sheets(plan: Plan, text: str, page_format: PageFormat, limits: Limits, item: int) -> list[Sheet]:
    sheets: list[Sheet] = []
    missing: set[str] = set()
    side = page_format.text_side
    line_height = page_format.line_height
    for typeset in batches(lines(text, page_format.font_pixels, side), lambda _: line_height, side):
        limits.check("pages", len(sheets) + 1)
        runs = [run for line in typeset for run in line.runs]
        used = {(run.font, run.shaped) for run in runs}
        stand_ins = [run for run in runs if run.stands_for]
        missing.update(run.stands_for for run in stand_ins if run.text != run.stands_for)
        plan.uses_installed_fonts |= used != {(fonts.ROBOTO, False)} or bool(stand_ins)
        faces = sorted((fonts.file_digest(font), shaped) for font, shaped in used)
        drawn_with = digest(faces, page_format.font_pixels, line_height, *(run.text for run in stand_ins))
        size = page_format.canvas((side, len(typeset) * line_height))
        sheets.append(Sheet(item, len(sheets), *size, typeset[0].start, typeset[-1].end, drawn_with))
    if missing:
        plan.warnings.append(f"no installed font can draw {_codes(sorted(missing))}, so each was spelled out")
    return sheets


def _codes(characters: Sequence[str]) -> str:
    return " ".join(f"U+{ord(character):04X}" for character in characters[:8])


def draw_sheets(source: Source, sheets: Sequence[Sheet], page_format: PageFormat) -> list[Image.Image]:
    """Each sheet as the model sees it, padded to its canvas. The cost does not depend on the document's length."""
    drawn: list[Image.Image] = []
    for (item, is_text), group in groupby(sheets, key=lambda sheet: (sheet.item, sheet.start is not None)):
        siblings = list(group)
        if is_text:
            texts = _kept_texts(source, item)
            for sheet in siblings:
                text = texts[sheet.leaf if source.items[item].kind == "pages" else 0]
                drawn.append(draw_text(text[sheet.start : sheet.end], sheet.size, page_format))
        else:
            draw = _draw_pdf if source.items[item].kind == "pdf" else _draw_image
            drawn += draw(f"{source.key}/{item}", source.items[item].data, siblings)
    return [_padded(image, page_format.canvas(image.size)) for image in drawn]


def _kept_texts(source: Source, item: int) -> list[str]:
    """Each slide's, or else the loose text."""

    def read() -> list[str]:
        return source.items[item].pages if source.items[item].kind == "pages" else [joined_text(source)]

    if source.size < _LONG_TEXT_BYTES:
        return read()
    with recent.kept(f"{source.key}/{item}/text", read, lambda texts: sum(map(sys.getsizeof, texts))) as texts:
        return texts


def _draw_pdf(key: str, data: bytes, sheets: list[Sheet]) -> list[Image.Image]:
    wanted = [(sheet.leaf, sheet.view) for sheet in sheets]
    # The file goes only to a worker that does not have it open.
    return in_worker(pdf.rasterise, key, None, wanted) or in_worker(pdf.rasterise, key, data, wanted)


def _draw_image(key: str, data: bytes, sheets: list[Sheet]) -> list[Image.Image]:
    first = sheets[0]
    if len(sheets) == 1 and not first.leaf and not first.box:
        return [images.ImageFile(data).draw(0, first.view)]
    # Its pixels are counted by `image_memory`.
    with recent.kept(key, lambda: images.ImageFile(data), lambda _: len(data)) as file:
        return [file.draw(sheet.leaf, sheet.view) for sheet in sheets]


def _padded(image: Image.Image, size: Size) -> Image.Image:
    if image.size == size:
        return image
    canvas = Image.new("RGB", size, "white")
    canvas.paste(image)
    return canvas
