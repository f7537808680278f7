"""One PDF, open in PDFium with its form."""

import io
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from PIL import Image

from ..errors import SkimrankError, blame
from .annotations import annotations, mend_comments, mend_widgets
from .geometry import View

# A file that was kept open is closed by whichever thread drops it.
_LOCK = threading.RLock()
_COLLECTION = re.compile(rb"/Collection(?:<<| \d+ \d+ R)")


@contextmanager
def pdfium_turn() -> Iterator[None]:
    """Every use of a `PdfFile` goes inside."""
    import pypdfium2 as pdfium

    with _LOCK, blame("unreadable PDF", pdfium.PdfiumError):
        yield


class PdfFile:
    """It keeps one page loaded, so that the windows of a long page share the work of parsing it."""

    def __init__(self, data: bytes) -> None:
        import pypdfium2 as pdfium
        from pypdfium2 import raw

        self.size = len(data)
        self.mended = False  # whether the loaded page's annotations were changed
        self._page: Any = None
        self._leaf: int | None = None
        self._form: Any = None
        try:
            self.document = pdfium.PdfDocument(data)
        except pdfium.PdfiumError as error:
            if error.err_code == raw.FPDF_ERR_PASSWORD:
                raise SkimrankError("the PDF is encrypted and needs a password") from error
            raise
        self._form_type = self.document.get_formtype()
        # `init_forms` would pass over a file that has widgets and no form.
        self._form_settings = raw.FPDF_FORMFILLINFO(version=2)
        self._form = raw.FPDFDOC_InitFormFillEnvironment(self.document, self._form_settings)

    def close(self) -> None:
        from pypdfium2 import raw

        if self._form:
            self._close_page()
            raw.FPDFDOC_ExitFormFillEnvironment(self._form)
            self._form = None
            self.document.close()

    def page(self, leaf: int) -> Any:
        from pypdfium2 import raw

        if leaf != self._leaf:
            self._close_page()
            self._page = self.document[leaf]
            self._leaf = leaf
            self.mended = mend_widgets(self._page, leaf, self._form, self._form_type != raw.FORMTYPE_NONE)
            self.mended |= mend_comments(self._page)
            raw.FORM_OnAfterLoadPage(self._page, self._form)
        return self._page

    def draw(self, leaf: int, view: View) -> Image.Image:
        """Straight at the view's size, so a huge page allocates no more than a small one."""
        import pypdfium2 as pdfium
        from pypdfium2 import raw

        width, height = view.size
        left, top, right, bottom = view.box or (0, 0, 1, 1)
        page_width = round(width / (right - left))
        page_height = round(height / (bottom - top))
        corner = -round(left * page_width), -round(top * page_height)
        bitmap = pdfium.PdfBitmap.new_native(width, height, raw.FPDFBitmap_BGRx)
        bitmap.fill_rect((255, 255, 255, 255), 0, 0, width, height)
        placement = bitmap, self.page(leaf), *corner, page_width, page_height, 0, raw.FPDF_ANNOT
        raw.FPDF_RenderPageBitmap(*placement)
        raw.FPDF_FFLDraw(self._form, *placement)
        image: Image.Image = bitmap.to_pil().convert("RGB")
        return image

    def is_placeholder_for_xfa(self) -> bool:
        """A dynamic form is laid out by the viewer. Its one page has no fields, and asks for Adobe's."""
        from pypdfium2 import raw

        if self._form_type not in (raw.FORMTYPE_XFA_FULL, raw.FORMTYPE_XFA_FOREGROUND) or len(self.document) > 1:
            return False
        page = self.page(0)
        if list(annotations(page, raw.FPDF_ANNOT_WIDGET)):
            return False
        return bool(self._form_type == raw.FORMTYPE_XFA_FULL or "Adobe Reader" in page.get_textpage().get_text_range())

    def is_portfolio(self) -> bool:
        """PDFium has no call for the catalogue's entries, but a copy that it saves has them uncompressed."""
        if not self.document.count_attachments():
            return False
        copy = io.BytesIO()
        self.document.save(copy)
        saved = copy.getvalue()
        root = re.findall(rb"/Root (\d+) ", saved[saved.rfind(b"trailer") :])
        # An attachment that is stored as it is may have objects of the same number.
        starts = re.finditer(rb"\r\n%b 0 obj\r\n" % root[0], saved) if root else ()
        return any(_COLLECTION.search(saved, start.end(), saved.find(b"endobj", start.end())) for start in starts)

    def _close_page(self) -> None:
        from pypdfium2 import raw

        if self._page is not None:
            raw.FORM_OnBeforeClosePage(self._page, self._form)
            self._page.close()
        self._page = self._leaf = None
