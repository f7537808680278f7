"""Scans that have a text layer, but only of a stamp: a scanner's name, a case number or a page number."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

from .pdf import reachable_pages

# Shares of the page. A line of small print takes about 1%, and the title of a slide with a background several.
_LEAST_PICTURE = 0.5
_MOST_TEXT = 0.025


def scanned_pages(data: bytes, pages: Sequence[int]) -> list[int]:
    """Those of these pages, from 1, that are a picture with hardly any text on it. It runs in `workers`."""
    with reachable_pages(data) as all_places:
        places = {number: all_places[number - 1] for number in pages}
        return [number for number, (file, leaf) in places.items() if _is_scan(file.page(leaf))]


def _is_scan(page: Any) -> bool:
    from pypdfium2 import raw

    area = page.get_width() * page.get_height()
    pictures = page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])
    if _area(picture.get_bounds() for picture in pictures) < _LEAST_PICTURE * area:
        return False
    with closing(page.get_textpage()) as layer:
        return bool(_area(map(layer.get_rect, range(layer.count_rects()))) < _MOST_TEXT * area)


def _area(boxes: Iterable[tuple[float, float, float, float]]) -> float:
    return sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
