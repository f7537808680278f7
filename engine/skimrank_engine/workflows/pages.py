"""One page of a document, to be read by a person or another model. No reranker's format comes into it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

from PIL import Image, ImageOps

from ..base.page_ids import Id, no_such_page, pick_ids
from ..documents import images, pdf
from ..documents.drawing import draw_text
from ..documents.geometry import PageFormat, Size, View
from ..documents.page_text import text_of_page
from ..documents.source import Item, Limits, Source
from ..documents.typesetting import is_blank, lines
from ..documents.workers import in_worker
from ..errors import SkimrankError, UnknownIdError, blame
from ..scoring.options import PageOptions
from ..scoring.results import Page
from ..store.reading import source_of_id
from ..store.store import Store, require_store

_PIXELS_PER_POINT = 150 / 72
_TEXT = PageFormat(cell=1, text_side=1200, min_pixels=0, max_pixels=0, font_size=16, line_spacing=1.3)
_MARGIN = 40
_MOST_LINES = 300


def read_page(
    id_: str, source: Source, options: PageOptions, limits: Limits, missing: type[SkimrankError] = SkimrankError
) -> Page:
    """It raises `missing` if there is no such page."""
    name = source.name or repr(id_)
    with blame(name, SkimrankError):
        counts = [_numbered_pages(item) for item in source.items]
    item, number = _locate(name, source, counts, options, missing)
    with blame(name, SkimrankError):
        text = text_of_page(source, item, number)
        if number is None:
            text = text[options.start : options.end]
        kind, data = ("text", b"") if item is None else source.items[item]
        leaf = (number or 1) - 1
        if kind == "pdf":
            return Page(id_, number, in_worker(_draw_pdf, data, leaf, options.size, limits), text)
        if kind == "image":
            return Page(id_, number, _draw_image(data, leaf, options.size, limits), text)
        typeset = _typeset(text)
        truncated = len(typeset) > _MOST_LINES
        if truncated and number and options.start:  # a long sheet is shown from the window that was asked for
            typeset = _typeset(text[text.rfind("\n", 0, options.start) + 1 :])
        return Page(id_, number, _draw_lines(typeset[:_MOST_LINES], options.size, limits), text, truncated)


def stored_pages(folder: str | Path, ids: Sequence[Id], size: int | None) -> Iterator[Page]:
    require_store(folder)
    store = Store(folder)
    with closing(store.catalogue):
        for id_, number in zip(*pick_ids(ids, store.catalogue.sources_of), strict=True):
            yield read_page(id_, source_of_id(store, id_), PageOptions(number, size), Limits(), UnknownIdError)


def _numbered_pages(item: Item) -> int:
    if item.kind == "pages":
        return len(item.pages)
    if item.kind == "pdf":
        return in_worker(_count_pdf, item.data)
    if item.kind == "image" and (frames := images.ImageFile(item.data).page_count()) > 1:
        return frames
    return 0


def _locate(
    name: str, source: Source, counts: list[int], options: PageOptions, missing: type[SkimrankError]
) -> tuple[int | None, int | None]:
    """The item to draw, or None for text; and the page's number, if it has one."""
    if options.item is not None and options.item >= len(counts):
        raise missing(f"{name} has no item {options.item}; it has {len(counts)}, counted from 0")
    items = range(len(counts)) if options.item is None else [options.item]
    last = max((counts[item] for item in items), default=0)
    number = options.number
    if number is None or (number == 1 and not last):
        loose = [item for item in items if not counts[item]]
        pictures = [item for item in loose if source.items[item].kind == "image"]
        if pictures:
            return pictures[0], None
        if not last or not all(is_blank(source.items[item].text) for item in loose):
            return None, None
        number = 1
    holders = [item for item in items if counts[item] >= number]
    if not holders:
        raise missing(no_such_page(name, number, last or 1))
    if len(holders) > 1:
        raise SkimrankError(f"{name} has a page {number} in each of its items {holders}; say which `item`")
    return holders[0], number


def _count_pdf(data: bytes) -> int:
    with pdf.reachable_pages(data) as places:
        return len(places)


def _draw_pdf(data: bytes, leaf: int, side: int | None, limits: Limits) -> Image.Image:
    with pdf.opened_pages(data) as opened:
        if leaf >= len(opened.places):
            opened.unpack()
        file, own_leaf = opened.places[leaf]
        width, height = file.page(own_leaf).get_size()
        size = _sized(width * _PIXELS_PER_POINT, height * _PIXELS_PER_POINT, side, limits)
        return file.draw(own_leaf, View(size))


def _draw_image(data: bytes, leaf: int, side: int | None, limits: Limits) -> Image.Image:
    file = images.ImageFile(data)
    page = next(islice(file.pages(limits.check), leaf, None))
    return file.draw(page.frame, View(_sized(*page.size, side, limits)))


def _typeset(text: str) -> list[str]:
    """Up to one line more than is drawn. Unlike the model's pages, it keeps line breaks, which part a table's rows."""
    wrapped = (
        paragraph[line.start : line.end]
        for paragraph in text.splitlines()
        for line in lines(paragraph, _TEXT.font_pixels, _TEXT.text_side)
    )
    return list(islice(wrapped, _MOST_LINES + 1))


def _draw_lines(typeset: list[str], side: int | None, limits: Limits) -> Image.Image:
    line_size = _TEXT.text_side, _TEXT.line_height
    image = Image.new("RGB", (_TEXT.text_side, max(len(typeset), 1) * _TEXT.line_height), "white")
    for number, line in enumerate(typeset):
        image.paste(draw_text(line, line_size, _TEXT), (0, number * _TEXT.line_height))
    image = ImageOps.expand(image, _MARGIN, "white")
    return image.resize(_sized(*image.size, side, limits), Image.Resampling.BICUBIC)


def _sized(width: float, height: float, side: int | None, limits: Limits) -> Size:
    """With no `side`, a page keeps its size as far as the limit lets it."""
    if side is None and width * height > limits.pixels:
        scale = math.sqrt(limits.pixels / (width * height))
        return max(int(width * scale), 1), max(int(height * scale), 1)
    scale = side / max(width, height) if side else 1
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    if side:
        limits.check("pixels", size[0] * size[1])
    return size
