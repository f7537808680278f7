"""PDF pages through PDFium. It is not thread-safe and can crash, so these functions run in `workers`."""

import atexit
import ctypes
import re
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

from PIL import Image

from ..errors import SkimrankError, blame, listed
from . import recent
from .annotations import annotations, typed_texts
from .geometry import View
from .pdf_file import PdfFile, pdfium_turn
from .source import Limits

# PDFium carries its own copies of the standard fonts, and maps these common names to them.
_BUILT_IN = re.compile(r"Arial(?!Unicode)|Courier|Helvetica|Symbol|Times|ZapfDingbats")
# What PDFium gives for a hyphen that breaks a word at the end of a line.
_BROKEN_WORD = re.compile("[\x02\ufffe]")


class Page(NamedTuple):
    size: tuple[float, float]  # in points, after rotation
    mended: bool
    lacks_fonts: bool = False  # its file uses some without embedding them


class Survey(NamedTuple):
    pages: list[Page]
    warnings: list[str]


class _Pages:
    """A PDF's own pages and, once a portfolio is unpacked, then those of the PDFs inside it."""

    def __init__(self, data: bytes) -> None:
        self.files = [PdfFile(data)]
        self.close = weakref.finalize(self, _close, self.files)
        self.unread: list[str] = []  # the names of other attachments
        self.places = _places(self.files)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def unpack(self, limits: Limits | None = None) -> None:
        """Refuses a PDF whose content cannot be reached. It is then left with its own pages."""
        try:
            with pdfium_turn():
                self._add_attachments(limits)
        except SkimrankError:
            _close(self.files[1:])
            del self.files[1:]
            self.unread.clear()
            raise
        self.places = _places(self.files)

    def _add_attachments(self, limits: Limits | None) -> None:
        cover = self.files[0]
        _check_has_pages(cover)
        is_portfolio = cover.is_portfolio()
        for attachment in _attachments(cover):
            name = attachment.get_name()
            if is_portfolio and name.lower().endswith(".pdf"):
                with blame(repr(name), SkimrankError), pdfium_turn():
                    self.files.append(PdfFile(bytes(attachment.get_data())))
                    _check_has_pages(self.files[-1])
                    if limits:
                        limits.check("bytes", self.size - cover.size)
            else:
                self.unread.append(name)
        for inner in self.files[1:]:
            self.unread += [attachment.get_name() for attachment in _attachments(inner)]
        if is_portfolio and len(self.files) == 1:
            raise SkimrankError(f"the PDF is a portfolio with no PDF inside; extract {listed(self.unread)}")
        if limits:
            limits.check("pages", sum(len(file.document) for file in self.files))


def _places(files: list[PdfFile]) -> list[tuple[PdfFile, int]]:
    return [(file, leaf) for file in files for leaf in range(len(file.document))]


def _attachments(file: PdfFile) -> Iterator[Any]:
    return map(file.document.get_attachment, range(file.document.count_attachments()))


def _check_has_pages(file: PdfFile) -> None:
    if file.is_placeholder_for_xfa():
        raise SkimrankError("the PDF is a dynamic XFA form, with no pages of its own; print it to a plain PDF")


def _close(files: list[PdfFile]) -> None:
    with pdfium_turn():
        for file in files:
            file.close()


@contextmanager
def opened_pages(data: bytes) -> Iterator[_Pages]:
    with pdfium_turn(), closing(_Pages(data)) as opened:
        yield opened


def survey(data: bytes, limits: Limits, is_stored: bool) -> Survey:
    """A stored PDF was accepted once, so what would refuse a new one only gives it a warning."""
    from pypdfium2 import raw

    pages: list[Page] = []
    absent: set[str] = set()
    pinned = 0
    warnings = []
    with opened_pages(data) as opened:
        try:
            opened.unpack(limits)
        except SkimrankError as error:
            if not is_stored:
                raise
            limits.check("pages", len(opened.places))
            warnings.append(f"only its cover was read: {error}")
        for file in opened.files:
            own = []
            names: set[str] = set()
            for leaf in range(len(file.document)):
                page = file.page(leaf)
                own.append(Page(page.get_size(), file.mended))
                names |= {name for name in _absent_fonts(page) if not _BUILT_IN.match(name.replace(" ", ""))}
                pinned += len(list(annotations(page, raw.FPDF_ANNOT_FILEATTACHMENT)))
            pages += [page._replace(lacks_fonts=bool(names)) for page in own]
            absent |= names
    if not pages or min(min(page.size) for page in pages) <= 0:
        raise SkimrankError("the PDF has no pages, or a page with no area")
    if absent:
        warnings.append(f"the PDF does not embed {', '.join(sorted(absent))}; text in those fonts may be drawn wrongly")
    if opened.unread:
        warnings.append(f"files attached to the PDF were not read: {listed(opened.unread)}")
    if pinned:
        warnings.append(f"files attached to the PDF's pages were not read: {pinned}")
    return Survey(pages, warnings)


@contextmanager
def reachable_pages(data: bytes) -> Iterator[list[tuple[PdfFile, int]]]:
    """Each one's file and leaf. Of a portfolio that cannot be unpacked, only the cover's."""
    with opened_pages(data) as opened:
        with suppress(SkimrankError):  # its survey has refused it, or has warned
            opened.unpack()
        yield opened.places


def text_layers(data: bytes, leaves: slice) -> list[str]:
    with reachable_pages(data) as places:
        return [_text(file.page(leaf)) for file, leaf in places[leaves]]


def _text(page: Any) -> str:
    """With what was typed into its form and its comments, which is drawn too."""
    with closing(page.get_textpage()) as layer:
        text = _BROKEN_WORD.sub("", layer.get_text_range()).replace("\r\n", "\n")
    return "\n".join([text, *typed_texts(page)])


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
        with pdfium_turn():
            opened = _Pages(data)
        _close_before_pdfium_exits()
        return opened

    try:
        # PDFium copies each stream that it reads.
        with recent.kept(key, open_file, lambda opened: 2 * opened.size) as opened, pdfium_turn():
            if any(leaf >= len(opened.places) for leaf, _ in views):
                opened.unpack()
            places = [(*opened.places[leaf], view) for leaf, view in views]
            return [file.draw(own_leaf, view) for file, own_leaf, view in places]
    except _NotOpenError:
        return []


def _absent_fonts(page: Any) -> set[str]:
    from pypdfium2 import raw

    names = set()
    buffer = ctypes.create_string_buffer(256)
    for text in page.get_objects([raw.FPDF_PAGEOBJ_TEXT]):
        font = raw.FPDFTextObj_GetFont(text)
        if raw.FPDFFont_GetIsEmbedded(font):
            continue
        # Scans carry their OCR layer as invisible text, whose font is never drawn.
        visible = raw.FPDFTextObj_GetTextRenderMode(text) != raw.FPDF_TEXTRENDERMODE_INVISIBLE
        if visible and 0 < raw.FPDFFont_GetBaseFontName(font, buffer, len(buffer)) <= len(buffer):
            names.add(buffer.value.decode(errors="replace"))
    return names
