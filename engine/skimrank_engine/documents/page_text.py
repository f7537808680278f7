"""A document's text, page by page."""

from collections.abc import Iterator
from typing import NamedTuple

from . import images, pdf
from .plan import joined_text
from .source import Item, Source
from .typesetting import is_blank
from .workers import in_worker


class PageText(NamedTuple):
    """With no `item` and `page`, it is all of the document that is on no numbered page."""

    item: int | None
    page: int | None  # from 1
    text: str


def page_texts(source: Source) -> list[PageText]:
    """Every page that its plan has, with or without text."""
    numbered = []
    has_lone_image = False
    for index, item in enumerate(source.items):
        own = [PageText(index, page, text) for page, text in enumerate(_numbered_pages(item), 1)]
        has_lone_image |= item.kind == "image" and not own
        numbered += own
    text = joined_text(source)
    has_loose_part = has_lone_image or not is_blank(text) or not numbered
    return [PageText(None, None, text), *numbered] if has_loose_part else numbered


def text_of_page(source: Source, item: int | None, page: int | None) -> str:
    """It reads no other page."""
    if item is None or page is None:
        return joined_text(source)
    kind, data = source.items[item]
    if kind == "pages":
        return source.items[item].pages[page - 1]
    return "".join(in_worker(pdf.text_layers, data, slice(page - 1, page))) if kind == "pdf" else ""


def _numbered_pages(item: Item) -> Iterator[str]:
    if item.kind == "pdf":
        yield from in_worker(pdf.text_layers, item.data, slice(None))
    elif item.kind == "pages":
        yield from item.pages
    elif item.kind == "image" and (frames := images.ImageFile(item.data).page_count()) > 1:
        yield from [""] * frames
