"""PDF pages through PDFium. It is not thread-safe and can crash, so these functions run in `workers`."""

import atexit
import ctypes
import re
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from typing import Any, NamedTuple

from PIL import Image

from ..errors import SkimrankError, blame, listed
from . import recent
from .annotations import annotations
from .geometry import View
from .pdf_file import PdfFile, pdfium_turn
from .source import Limits

# PDFium carries its own copies of the standard fonts, and maps these common names to them.
_BUILT_IN = re.compile(r"Arial(?!Unicode)|Courier|Helvetica|Symbol|Times|ZapfDingbats")


class Page(NamedTuple):
    size: tuple[float, float]  # in points, after rotation
    mended: bool
    lacks_fonts: bool = False  # its file uses some without embedding them


class Survey(NamedTuple):
    pages: list[Page]
    warnings: list[str]


class _Pages:
    """A PDF's own pages and, if it is a portfolio, then those of the PDFs inside it."""

    def __init__(self, data: bytes, limits: Limits | None = None) -> None:
        self.files: list[PdfFile] = []
        self.unread: list[str] = []  # the names of other attachments
        self.close = weakref.finalize(self, _close, self.files)
        with pdfium_turn():
            self._add(data)
            cover = self.files[0]
            is_portfolio = cover.is_portfolio()
            for index in range(cover.document.count_attachments()):
                attachment = cover.document.get_attachment(index)
                name = attachment.get_name()
                if is_portfolio and name.lower().endswith(".pdf"):
                    with blame(repr(name), SkimrankError), pdfium_turn():
                        self._add(bytes(attachment.get_data()))
                        if limits:
                            limits.check("bytes", self.size - cover.size)
                else:
                    self.unread.append(name)
            for inner in (file.document for file in self.files[1:]):
                self.unread += [inner.get_attachment(index).get_name() for index in range(inner.count_attachments())]
            if is_portfolio and len(self.files) == 1:
                raise SkimrankError(f"the PDF is a portfolio with no PDF inside; extract {listed(self.unread)}")
            if limits:
                limits.check("pages", sum(len(file.document) for file in self.files))
            self.places = [(file, number) for file in self.files for number in range(len(file.document))]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def _add(self, data: bytes) -> None:
        self.files.append(file := PdfFile(data))
        if file.is_placeholder_for_xfa():
            raise SkimrankError("the PDF is a dynamic XFA form, with no pages of its own; print it to a plain PDF")


def _close(files: list[PdfFile]) -> None:
    with pdfium_turn():
        for file in files:
            file.close()


@contextmanager
def _opened(data: bytes, limits: Limits | None = None) -> Iterator[_Pages]:
    with pdfium_turn(), closing(_Pages(data, limits)) as opened:
        yield opened


def survey(data: bytes, limits: Limits) -> Survey:
    from pypdfium2 import raw

    pages: list[Page] = []
    absent: set[str] = set()
    pinned = 0
    with _opened(data, limits) as opened:
        for file in opened.files:
            own = []
            names: set[str] = set()
            for number in range(len(file.document)):
                page = file.page(number)
                own.append(Page(page.get_size(), file.mended))
                names |= {name for name in _absent_fonts(page) if not _BUILT_IN.match(name.replace(" ", ""))}
                pinned += len(list(annotations(page, raw.FPDF_ANNOT_FILEATTACHMENT)))
            pages += [page._replace(lacks_fonts=bool(names)) for page in own]
            absent |= names
    if not pages or min(min(page.size) for page in pages) <= 0:
        raise SkimrankError("the PDF has no pages, or a page with no area")
    warnings = []
    if absent:
        warnings.append(f"the PDF does not embed {', '.join(sorted(absent))}; text in those fonts may be drawn wrongly")
    if opened.unread:
        warnings.append(f"files attached to the PDF were not read: {listed(opened.unread)}")
    if pinned:
        warnings.append(f"files attached to the PDF's pages were not read: {pinned}")
    return Survey(pages, warnings)


def text_layer(data: bytes, pages: int) -> str:
    with _opened(data) as opened:
        return "\n".join(file.page(number).get_textpage().get_text_range() for file, number in opened.places[:pages])


@cache
def _close_before_pdfium_exits() -> None:
    """Exit handlers run last first, and pypdfium2's complains of open files on the terminal."""
    atexit.register(recent.drop_all)


class _NotOpenError(Exception):
    pass


def rasterise(key: str, data: bytes | None, views: Sequence[tuple[int, View]]) -> list[Image.Image]:
    """The file stays open under `key` for a while. Gives nothing if it is not open and there is no `data`."""

    def open_file() -> _Pages:
        if data is None:
            raise _NotOpenError
        opened = _Pages(data)
        _close_before_pdfium_exits()
        return opened

    try:
        # PDFium copies each stream that it reads.
        with recent.kept(key, open_file, lambda opened: 2 * opened.size) as opened, pdfium_turn():
            places = [(*opened.places[index], view) for index, view in views]
            return [file.draw(number, view) for file, number, view in places]
    except _NotOpenError:
        return []


def _absent_fonts(page: Any) -> set[str]:
    from pypdfium2 import raw

    names, buffer = set(), ctypes.create_string_buffer(256)
    for text in page.get_objects([raw.FPDF_PAGEOBJ_TEXT]):
        font = raw.FPDFTextObj_GetFont(text)
        if raw.FPDFFont_GetIsEmbedded(font):
            continue
        # Scans carry their OCR layer as invisible text, whose font is never drawn.
        visible = raw.FPDFTextObj_GetTextRenderMode(text) != raw.FPDF_TEXTRENDERMODE_INVISIBLE
        if visible and 0 < raw.FPDFFont_GetBaseFontName(font, buffer, len(buffer)) <= len(buffer):
            names.add(buffer.value.decode(errors="replace"))
    return names
