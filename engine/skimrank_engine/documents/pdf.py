"""PDF pages through PDFium. It is not thread-safe and can crash, so these functions run in `workers`."""

import ctypes
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from PIL import Image

from ..errors import SkimrankError, blame
from .geometry import Size
from .source import Limits

# PDFium carries its own copies of the standard fonts, and maps these common names to them.
_BUILT_IN = re.compile(r"Arial(?!Unicode)|Courier|Helvetica|Symbol|Times|ZapfDingbats")


def survey(data: bytes, limits: Limits) -> tuple[list[tuple[float, float]], list[str]]:
    """Each page's size in points, after rotation, and the fonts that the file uses without embedding them."""
    sizes, absent = [], set()
    with _opened(data) as document:
        limits.check("pages", len(document))
        for page in document:
            sizes.append(page.get_size())
            absent |= _absent_fonts(page)
            page.close()
    return sizes, sorted(name for name in absent if not _BUILT_IN.match(name.replace(" ", "")))


def text_layer(data: bytes, pages: int) -> str:
    with _opened(data) as document:
        return "\n".join(document[index].get_textpage().get_text_range() for index in range(min(pages, len(document))))


def rasterise(data: bytes, pages: Sequence[tuple[int, Size]]) -> list[Image.Image]:
    """Draws each page straight at the given size, so a huge page allocates no more than a small one."""
    import pypdfium2 as pdfium

    drawn = []
    with _opened(data) as document:
        document.init_forms()
        for index, (width, height) in pages:
            page = document[index]
            bitmap = pdfium.PdfBitmap.new_native(width, height, pdfium.raw.FPDFBitmap_BGRx)
            bitmap.fill_rect((255, 255, 255, 255), 0, 0, width, height)
            placement = bitmap, page, 0, 0, width, height, 0, pdfium.raw.FPDF_ANNOT
            pdfium.raw.FPDF_RenderPageBitmap(*placement)
            if document.formenv:
                pdfium.raw.FPDF_FFLDraw(document.formenv, *placement)
            drawn.append(bitmap.to_pil().convert("RGB"))
            page.close()
    return drawn


@contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    import pypdfium2 as pdfium

    with blame("unreadable PDF", pdfium.PdfiumError):
        try:
            document = pdfium.PdfDocument(data)
        except pdfium.PdfiumError as error:
            if error.err_code == pdfium.raw.FPDF_ERR_PASSWORD:
                raise SkimrankError("the PDF is encrypted and needs a password") from error
            raise
        try:
            yield document
        finally:
            document.close()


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
