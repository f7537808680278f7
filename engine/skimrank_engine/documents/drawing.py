"""RenderRank's pages: black on white, no margins. Words repeat, so each is rasterised once and then pasted."""

import unicodedata
from functools import lru_cache
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from . import fonts
from .geometry import PageFormat, Size
from .typesetting import Run, lines

# Roboto's descenders reach this share of the font size below the baseline.
_DESCENT = 0.21


def draw_text(text: str, size: Size, page_format: PageFormat) -> Image.Image:
    width, height = size
    ink = np.zeros((height, width), np.uint8)
    font_pixels = page_format.font_pixels
    width = min(width, page_format.text_side)  # a tower may not see the whole of its tile
    typeset = list(lines(text, font_pixels, width))
    directions = [_direction(run.text) for line in typeset for run in line.runs]
    right_to_left = directions.count("R") > directions.count("L")
    baseline = round((page_format.line_height + font_pixels) / 2 - _DESCENT * font_pixels)
    for line in typeset:
        x = width - sum(run.width for run in line.runs) if right_to_left else 0.0
        ordered = _visual_order(line.runs, right_to_left) if "R" in directions else [(run, False) for run in line.runs]
        for run, backwards in ordered:
            if run.text != " ":
                bitmap, left, top = _rasterise(run, font_pixels, backwards)
                _paste(ink, bitmap, round(x) + left, baseline + top)
            x += run.width
        baseline += page_format.line_height
    return Image.fromarray(255 - ink).convert("RGB")


def _paste(ink: NDArray[np.uint8], bitmap: NDArray[np.uint8], x: int, y: int) -> None:
    # With no margins, an accent on the first line or a tail on the last would be cut off, so the word moves instead.
    rows, columns = bitmap.shape
    height, width = ink.shape
    x = max(min(x, width - columns), 0)
    y = max(min(y, height - rows), 0)
    target = ink[y : y + rows, x : x + columns]
    np.maximum(target, bitmap[: target.shape[0], : target.shape[1]], out=target)


@lru_cache(1 << 15)
def _rasterise(run: Run, pixels: float, backwards: bool) -> tuple[NDArray[np.uint8], int, int]:
    """The run's ink, and its corner's offset from the pen on the baseline."""
    direction = "rtl" if backwards else "ltr" if run.shaped else None
    font = fonts.load(run.font, pixels, direction is not None)
    left, top, right, bottom = map(int, font.getbbox(run.text, direction=direction, anchor="ls"))
    bitmap = Image.new("L", (max(right - left, 1), max(bottom - top, 1)))
    ImageDraw.Draw(bitmap).text((-left, -top), run.text, 255, font, anchor="ls", direction=direction)
    return np.asarray(bitmap), left, top


@lru_cache(1 << 16)
def _direction(text: str) -> str:
    """L or R by the first letter, N for a number, and empty for spaces and punctuation."""
    classes = [unicodedata.bidirectional(character) for character in text]
    letter = next(("L" if kind == "L" else "R" for kind in classes if kind in ("L", "R", "AL")), "")
    return letter or ("N" if {"EN", "AN"} & set(classes) else "")


def _visual_order(runs: list[Run], right_to_left: bool) -> list[tuple[Run, bool]]:
    """Unicode's bidirectional rules over whole runs; the shaper applies them inside each. Pairs are (run, is RTL)."""
    base = "R" if right_to_left else "L"
    kinds = []
    letter = base
    for run in runs:
        kind = _direction(run.text)
        letter = kind if kind in ("L", "R") else letter
        kinds.append(letter if kind else "")
    before = base
    for index, kind in enumerate(kinds):
        if kind:
            before = kind
        else:
            after = next(filter(None, kinds[index:]), base)
            kinds[index] = before if before == after else base
    groups = [
        [(run, kind == "R") for run, _ in group][:: -1 if kind == "R" else 1]
        for kind, group in groupby(zip(runs, kinds, strict=True), key=lambda pair: pair[1])
    ]
    return [pair for group in groups[:: -1 if right_to_left else 1] for pair in group]
