"""Breaking text into lines and pages. A line depends only on where it starts, so a page can be set again alone."""

import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import regex

from . import fonts

_IDEOGRAPH = r"\p{Han}\p{Hiragana}\p{Katakana}"
# Chinese and Japanese have no spaces, and may break anywhere. The cap keeps a long unbroken run linear.
_WORD = regex.compile(rf"([\s\p{{Cc}}]*+)((?=[{_IDEOGRAPH}])\X|[^\s\p{{Cc}}{_IDEOGRAPH}]{{1,400}})")
_CLUSTER = regex.compile(r"\X")


class MissingGlyphError(Exception):
    """No installed font can draw the character that is this error's argument."""


class Run(NamedTuple):
    """Characters that are drawn together, in one font."""

    text: str
    font: Path
    shaped: bool
    width: float


class Line(NamedTuple):
    start: int
    end: int
    runs: list[Run]


def lines(text: str, pixels: float, width: int) -> Iterator[Line]:
    """Greedy wrapping, with each run of whitespace as one space."""
    space = _shape(" ", pixels)[0][0]
    runs: list[Run] = []
    start = position = 0
    used = 0.0
    while match := _WORD.match(text, position):
        gap, word = match.groups()
        shaped, word_width = _shape(word, pixels)
        gap_width = space.width if gap else 0.0
        if runs and used + gap_width + word_width > width:
            yield Line(start, position, runs)
            runs = []
        if not runs:
            start, used = match.start(2), 0.0
            if word_width > width:
                word = _fitting_start(word, pixels, width)
                shaped, word_width = _shape(word, pixels)
        elif gap:
            runs.append(space)
            used += gap_width
        runs += shaped
        used += word_width
        position = match.start(2) + len(word)
    if runs:
        yield Line(start, position, runs)


def is_blank(text: str) -> bool:
    return not _WORD.match(text)


def _fitting_start(word: str, pixels: float, width: int) -> str:
    clusters = _CLUSTER.findall(word)
    used, count = 0.0, 0
    while count < len(clusters) and (used := used + _shape(clusters[count], pixels)[1]) <= width:
        count += 1
    # Kerning and joining can make the whole wider than its clusters.
    while count > 1 and _shape("".join(clusters[:count]), pixels)[1] > width:
        count -= 1
    return "".join(clusters[: max(count, 1)])


@lru_cache(1 << 16)
def _shape(word: str, pixels: float) -> tuple[tuple[Run, ...], float]:
    runs = []
    for text, font in _split_by_font(unicodedata.normalize("NFC", word)):
        # Without the shaper, letters are spaced more evenly at this size, and alike on every system.
        shaped = fonts.SHAPING and (font != fonts.ROBOTO or any(map(unicodedata.combining, text)))
        text = text if shaped else fonts.INVISIBLE.sub("", text)
        runs.append(Run(text, font, shaped, fonts.load(font, pixels, shaped).getlength(text)))
    return tuple(runs), sum(run.width for run in runs)


def _split_by_font(word: str) -> list[tuple[str, Path]]:
    if fonts.covers(fonts.ROBOTO, word):
        return [(word, fonts.ROBOTO)]
    pieces: list[tuple[str, Path]] = []
    for cluster in _CLUSTER.findall(word):
        font = fonts.ROBOTO if fonts.covers(fonts.ROBOTO, cluster) else None
        if font is None and pieces and fonts.covers(pieces[-1][1], cluster):
            font = pieces[-1][1]
        font = font or fonts.fallback_for(cluster)
        if font is None:
            raise MissingGlyphError(cluster)
        if pieces and pieces[-1][1] == font:
            cluster = pieces.pop()[0] + cluster
        pieces.append((cluster, font))
    return pieces
