"""Form values and typed comments that viewers draw and PDFium leaves out, changed in memory so that it draws them."""

import ctypes
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

_NO_FIELD = -1
_COMMENT_POINTS = 12, 10, 8, 6  # the first at which it fits
_LETTER_WIDTH = 0.55  # in font sizes: Helvetica's usual, with some to spare
_ENCODING = "cp1252"


def annotations(page: Any, subtype: int) -> Iterator[Any]:
    from pypdfium2 import raw

    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            if raw.FPDFAnnot_GetSubtype(annotation) == subtype:
                yield annotation
        finally:
            raw.FPDFPage_CloseAnnot(annotation)


def typed_texts(page: Any) -> list[str]:
    """The values of its form's fields, and its typed comments."""
    from pypdfium2 import raw

    texts = []
    for subtype, key in ((raw.FPDF_ANNOT_WIDGET, b"V"), (raw.FPDF_ANNOT_FREETEXT, b"Contents")):
        for annotation in annotations(page, subtype):
            is_text = raw.FPDFAnnot_GetValueType(annotation, key) == raw.FPDF_OBJECT_STRING
            if is_text and not raw.FPDFAnnot_GetFlags(annotation) & raw.FPDF_ANNOT_FLAG_HIDDEN:
                texts.append(_text(annotation, key))
    return list(filter(None, texts))


def mend_widgets(page: Any, leaf: int, form: Any, has_fields: bool) -> bool:
    """Copying a page leaves its widgets outside any form, often with no name. Call this before `form` has the page."""
    from pypdfium2 import raw

    mended = False
    for index, widget in enumerate(annotations(page, raw.FPDF_ANNOT_WIDGET)):
        if raw.FPDFAnnot_GetFormFieldType(form, widget) != _NO_FIELD:
            continue
        keys = {key for key in ("AP", "FT", "Parent", "T", "V") if raw.FPDFAnnot_HasKey(widget, key.encode())}
        if "AP" not in keys:
            # PDFium draws the value of a named field, and gives all fields of one name the same value.
            _set_text(widget, b"T", f"skimrank-{leaf}-{index}")
            mended |= bool(keys & {"V", "Parent"})
        elif not (has_fields and ("Parent" in keys or keys >= {"FT", "T"})):
            _set_text(widget, b"Subtype", "Stamp")
            mended = True
    return mended


def mend_comments(page: Any) -> bool:
    """PDFium cuts a typed comment with no appearance at its first line, and omits it in a form that lists no fonts."""
    import pypdfium2 as pdfium
    from pypdfium2 import raw

    def lay_out(wanted: Callable[[str], bool]) -> list[bool]:
        """For each comment with no appearance, whether it was given one."""
        comments = annotations(page, raw.FPDF_ANNOT_FREETEXT)
        bare = (comment for comment in comments if not raw.FPDFAnnot_HasKey(comment, b"AP"))
        return [wanted(_text(comment, b"Contents")) and _set_appearance(comment) for comment in bare]

    done = lay_out(lambda text: text.encode(_ENCODING, "replace").decode(_ENCODING) == text)
    if not all(done):
        # The form's own fonts may have the letters that Helvetica lacks. Drawing makes PDFium try them.
        bitmap = pdfium.PdfBitmap.new_native(1, 1, raw.FPDFBitmap_BGRx)
        raw.FPDF_RenderPageBitmap(bitmap, page, 0, 0, 1, 1, 0, raw.FPDF_ANNOT)
        done += lay_out(bool)
    return any(done)


def _set_appearance(comment: Any) -> bool:
    from pypdfium2 import raw

    text = _text(comment, b"Contents")
    box = raw.FS_RECTF()
    raw.FPDFAnnot_GetRect(comment, box)
    left, right = sorted((box.left, box.right))
    bottom, top = sorted((box.bottom, box.top))
    for points in _COMMENT_POINTS:
        lines = textwrap.wrap(text, max(int((right - left) / (points * _LETTER_WIDTH)), 1))
        if len(lines) * points < top - bottom:
            break
    shown = " ".join(f"<{line.encode(_ENCODING, 'replace').hex()}> '" for line in lines)
    # A font that the stream's resources lack is taken for Helvetica.
    stream = f"BT 0 g /Helvetica {points} Tf {points} TL {left:f} {top:f} Td {shown} ET"
    return bool(raw.FPDFAnnot_SetAP(comment, raw.FPDF_ANNOT_APPEARANCEMODE_NORMAL, _wide(stream)))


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
