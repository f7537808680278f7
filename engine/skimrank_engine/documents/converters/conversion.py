"""Which converter a file takes. They run in `workers`, since a strange file may keep one busy for long."""

from collections.abc import Callable, Iterable
from functools import cache
from importlib.util import find_spec
from io import BytesIO

from ...base.extras import require
from ...errors import SkimrankError, blame
from ..limits import Limits
from ..workers import in_worker
from . import markup, slides, word, workbooks
from .archives import xml_parts

OFFICE_SUFFIXES = frozenset({".docx", ".docm", ".pptx", ".pptm", ".xlsx", ".xlsm"})
HTML_SUFFIXES = frozenset({".html", ".htm", ".xhtml"})
MARKUP_SUFFIXES = HTML_SUFFIXES | {".rst"}

_MODULES = "docutils", "html_text", "mammoth", "openpyxl", "pptx"
_ZIP = b"PK\x03\x04"
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"


@cache
def convertible_suffixes() -> frozenset[str]:
    """None without the extra, so that a folder's files of these kinds are listed as skipped."""
    return OFFICE_SUFFIXES | MARKUP_SUFFIXES if all(map(find_spec, _MODULES)) else frozenset()


def is_office(data: bytes) -> bool:
    return data.startswith((_ZIP, _COMPOUND_FILE))


def office_text(data: bytes, limits: Limits) -> str | list[str]:
    """A list if it has pages."""
    if data.startswith(_COMPOUND_FILE):
        raise SkimrankError("it needs a password or is in an old Office format; save it as .docx, .pptx, .xlsx or PDF")
    require("office", *_MODULES)
    return in_worker(_office_text, data, limits)


def markup_text(text: str, suffix: str, limits: Limits) -> str:
    require("office", *_MODULES)
    return in_worker(_markup_text, markup.html_text if suffix in HTML_SUFFIXES else markup.rst_text, text, limits)


def _markup_text(convert: Callable[[str, Limits], str], text: str, limits: Limits) -> str:
    with blame("it cannot be converted", Exception):
        return convert(text, limits).strip()


def _office_text(data: bytes, limits: Limits) -> str | list[str]:
    with blame("not a readable Word, PowerPoint or Excel file", Exception):  # the libraries pass on their parsers'
        archive, folders = xml_parts(BytesIO(data), limits)
        if "word" in folders:
            converted: str | list[str] = word.word_text(archive, limits).strip()
        elif "ppt" in folders:
            converted = _pages(slides.slide_lines(archive), limits)
        elif "xl" in folders:
            converted = _pages(workbooks.sheet_lines(archive), limits)
        else:
            raise SkimrankError("it is some other zip archive")
    if not any(converted):
        raise SkimrankError("it has no text, and its pictures are not read; save it as a PDF")
    return converted


def _pages(pages: Iterable[Iterable[str]], limits: Limits) -> list[str]:
    """The limits are checked on the way, since a small file may repeat one long string without end."""
    texts = []
    characters = 0
    for page in pages:
        lines = []
        for line in filter(str.strip, page):
            characters += len(line)
            limits.check("characters", characters)
            lines.append(line.strip())
        texts.append("\n".join(lines))
        limits.check("pages", len(texts))
    return texts
