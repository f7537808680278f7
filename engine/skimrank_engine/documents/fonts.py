"""Roboto, and installed fonts for the characters that it lacks."""

import os
import unicodedata
from functools import cache, lru_cache
from pathlib import Path

import regex
from PIL import ImageFont, features

from ..base.hashing import digest

ROBOTO = Path(__file__).parent / "roboto" / "Roboto-Regular.ttf"

# Pillow shapes text only where the system has FriBiDi.
SHAPING = bool(features.check("raqm"))

INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_NEEDS_NO_SHAPING = regex.compile(
    r"[\p{Latin}\p{Greek}\p{Cyrillic}\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Common}]"
)
_STYLED = regex.compile(r"bold|italic|oblique|light|thin|black|medium|condensed|mono", regex.IGNORECASE)
_COLOUR_TABLES = ("CBDT", "COLR", "sbix", "SVG ")


def font_folders() -> list[Path]:
    if (chosen := os.environ.get("SKIMRANK_FONT_PATH")) is not None:
        return [Path(folder) for folder in chosen.split(os.pathsep) if folder]
    usual = ["/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts"]
    usual += ["/System/Library/Fonts", "/Library/Fonts", "~/Library/Fonts", "C:/Windows/Fonts"]
    return [Path(folder).expanduser() for folder in usual]


@cache
def installed() -> tuple[Path, ...]:
    """Plain sans-serif faces first, since they look most like Roboto."""
    files = [path for folder in font_folders() for path in folder.rglob("*.[oOtT][tT][fFcC]") if path.is_file()]
    # A last-resort font covers every character, with a box.
    files = [path for path in files if "lastresort" not in path.name.lower()]
    return tuple(sorted(files, key=lambda path: (bool(_STYLED.search(path.name)), "Sans" not in path.name, path.name)))


@cache
def installed_digest() -> str:
    return digest([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in installed()], SHAPING)


@cache
def file_digest(path: Path) -> str:
    return digest(path.read_bytes())


@cache
def characters(path: Path) -> frozenset[int]:
    from fontTools.ttLib import TTFont

    try:
        with TTFont(path, fontNumber=0, lazy=True) as font:
            outlined = any(table in font for table in ("glyf", "CFF ", "CFF2"))
            if outlined and not any(table in font for table in _COLOUR_TABLES):
                return frozenset(font.getBestCmap() or ())
    except Exception:  # a damaged font on the system covers nothing
        pass
    return frozenset()


def covers(path: Path, text: str) -> bool:
    return characters(path).issuperset(map(ord, INVISIBLE.sub("", text)))


@lru_cache(1 << 16)
def fallback_for(cluster: str) -> Path | None:
    if not (SHAPING or all(map(_NEEDS_NO_SHAPING.match, cluster))):
        return None
    # A font named for the script has its joining forms; others may hold a few of its letters as symbols.
    script = unicodedata.name(cluster[0], "").partition(" ")[0].lower()
    named_first = sorted(installed(), key=lambda path: script not in path.name.lower())
    return next((path for path in named_first if covers(path, cluster)), None)


@cache
def load(path: Path, pixels: float, shaped: bool) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, pixels, layout_engine=ImageFont.Layout.RAQM if shaped else ImageFont.Layout.BASIC)
