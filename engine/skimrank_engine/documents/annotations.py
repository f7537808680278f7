"""Form values and typed comments that viewers draw and PDFium leaves out, changed in memory so that it draws them."""

import ctypes
import textwrap
from collections.abc import Iterator
from typing import Any

_NO_FIELD = -1
_COMMENT_POINTS = 10
_LETTER_POINTS = 5.5  # Helvetica's usual width at that size, with some to spare


def annotations(page: Any, subtype: int) -> Iterator[Any]:
    from pypdfium2 import raw

    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            if raw.FPDFAnnot_GetSubtype(annotation) == subtype:
                yield annotation
        finally:
            raw.FPDFPage_CloseAnnot(annotation)


def mend_widgets(page: Any, number: int, form: Any, has_fields: bool) -> bool:
    """Copying a page leaves its widgets outside any form, often with no name. Call this before `form` has the page."""
    from pypdfium2 import raw

    mended = False
    for index, widget in enumerate(annotations(page, raw.FPDF_ANNOT_WIDGET)):
        if raw.FPDFAnnot_GetFormFieldType(form, widget) != _NO_FIELD:
            continue
        keys = {key for key in ("AP", "FT", "Parent", "T", "V") if raw.FPDFAnnot_HasKey(widget, key.encode())}
        if "AP" not in keys:
            # PDFium draws the value of a named field, and gives all fields of one name the same value.
            _set_text(widget, b"T", f"skimrank-{number}-{index}")
            mended |= bool(keys & {"V", "Parent"})
        elif not (has_fields and ("Parent" in keys or keys >= {"FT", "T"})):
            _set_text(widget, b"Subtype", "Stamp")
            mended = True
    return mended


def mend_comments(page: Any) -> bool:
    """PDFium lays out a typed comment that has no appearance, but not in a form that lists no fonts."""
    import pypdfium2 as pdfium
    from pypdfium2 import raw

    def bare() -> Iterator[Any]:
        return (note for note in annotations(page, raw.FPDF_ANNOT_FREETEXT) if not raw.FPDFAnnot_HasKey(note, b"AP"))

    if not list(bare()):
        return False
    # Drawing is what makes it lay them out.
    raw.FPDF_RenderPageBitmap(
        pdfium.PdfBitmap.new_native(1, 1, raw.FPDFBitmap_BGRx), page, 0, 0, 1, 1, 0, raw.FPDF_ANNOT
    )
    mended = False
    for note in bare():
        box = raw.FS_RECTF()
        raw.FPDFAnnot_GetRect(note, box)
        letters = max(int(abs(box.right - box.left) / _LETTER_POINTS), 1)
        lines = textwrap.wrap(_text(note, b"Contents"), letters)
        shown = " ".join(f"<{line.encode('cp1252', 'replace').hex()}> '" for line in lines)
        corner = f"{min(box.left, box.right):f} {max(box.top, box.bottom):f}"
        # A font that the stream's resources lack is taken for Helvetica.
        stream = f"BT 0 g /Helvetica {_COMMENT_POINTS} Tf {_COMMENT_POINTS} TL {corner} Td {shown} ET"
        mended |= bool(raw.FPDFAnnot_SetAP(note, raw.FPDF_ANNOT_APPEARANCEMODE_NORMAL, _wide(stream)))
    return mended


def _wide(text: str) -> Any:
    return ctypes.cast(ctypes.create_string_buffer((text + "\0").encode("utf-16-le")), ctypes.POINTER(ctypes.c_ushort))


def _set_text(annotation: Any, key: bytes, value: str) -> None:
    from pypdfium2 import raw

    raw.FPDFAnnot_SetStringValue(annotation, key, _wide(value))


def _text(annotation: Any, key: bytes) -> str:
    from pypdfium2 import raw

    size = raw.FPDFAnnot_GetStringValue(annotation, key, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    raw.FPDFAnnot_GetStringValue(annotation, key, buffer, size)
    return bytes(buffer)[:-2].decode("utf-16-le", "replace")
