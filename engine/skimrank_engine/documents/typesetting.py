"""Breaking text into lines and pages. A line depends only on where it starts, so a page can be set again alone."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import regex

from . import fonts

_IDEOGRAPH = r"\p{Han}\p{Hiragana}\p{Katakana}"
# Chinese and Japanese have no spaces, and may break anywhere. The cap keeps a long unbroken run linear.
_WORD = regex.compile(rf"([\s\p{{Cc}}]*+)((?=[{_IDEOGRAPH}])\X|[^\s\p{{Cc}}{_IDEOGRAPH}]{{1,400}})")
_CLUSTER = regex.compile(r"\X")
_SCRIPT_LETTER = regex.compile(r"(?![\p{Common}\p{Inherited}])[\p{L}\p{M}]")

# Past either, letters with no font are the text's script, which their names would not convey.
_RARE_SHARE = 0.1
_RARE_LETTERS = 16
_MOST_NAMES = 8  # for one cluster, which may pile up any number of marks


class Run(NamedTuple):
    """Characters that are drawn together, in one font."""

    text: str
    font: Path
    shaped: bool
    width: float
    stands_for: str = ""  # characters that no font has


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
            start = match.start(2)
            used = 0.0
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


def script_without_font(text: str) -> str:
    """Some of the text's letters that no font has, or none if they are rare enough to be drawn as their names."""
    if text.isascii():
        return ""
    counts = Counter(unicodedata.normalize("NFC", text))
    missing = (letter for letter in counts if _SCRIPT_LETTER.match(letter) and not _font_for(letter))
    letters = "".join(islice(missing, _RARE_LETTERS + 1))
    printed = sum(count for character, count in counts.items() if not character.isspace())
    is_rare = len(letters) <= _RARE_LETTERS and sum(map(counts.__getitem__, letters)) <= _RARE_SHARE * printed
    return "" if is_rare else letters


def _fitting_start(word: str, pixels: float, width: int) -> str:
    clusters = _CLUSTER.findall(word)
    used = 0.0
    count = 0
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
        runs += [_run(text, font, pixels)] if font else _stand_ins(text, pixels)
    return tuple(runs), sum(run.width for run in runs)


def _run(text: str, font: Path, pixels: float, stands_for: str = "") -> Run:
    # Without the shaper, letters are spaced more evenly at this size, and alike on every system.
    shaped = fonts.SHAPING and (font != fonts.ROBOTO or any(map(unicodedata.combining, text)))
    text = text if shaped else fonts.INVISIBLE.sub("", text)
    return Run(text, font, shaped, fonts.load(font, pixels, shaped).getlength(text), stands_for)


def _stand_ins(cluster: str, pixels: float) -> list[Run]:
    """For a cluster that no font has whole: each character itself, or its plain form, or else its name."""
    runs = []
    for character in fonts.INVISIBLE.sub("", cluster)[:_MOST_NAMES]:
        if font := _font_for(character):
            runs.append(_run(character, font, pixels, character))
            continue
        plain = unicodedata.normalize("NFKC", character)
        name = unicodedata.name(character, "").lower() or f"U+{ord(character):04X}"
        runs.append(_run(plain if fonts.covers(fonts.ROBOTO, plain) else f"[{name}]", fonts.ROBOTO, pixels, character))
    return runs


def _font_for(cluster: str) -> Path | None:
    return fonts.ROBOTO if fonts.covers(fonts.ROBOTO, cluster) else fonts.fallback_for(cluster)


def _split_by_font(word: str) -> list[tuple[str, Path | None]]:
    if fonts.covers(fonts.ROBOTO, word):
        return [(word, fonts.ROBOTO)]
    pieces: list[tuple[str, Path | None]] = []
    for cluster in _CLUSTER.findall(word):
        last = pieces[-1][1] if pieces else None
        stays = last and not fonts.covers(fonts.ROBOTO, cluster) and fonts.covers(last, cluster)
        font = last if stays else _font_for(cluster)
        if font and font == last:
            cluster = pieces.pop()[0] + cluster
        pieces.append((cluster, font))
    return pieces
