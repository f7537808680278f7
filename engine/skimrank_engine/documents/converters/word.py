"""What a reader sees of a Word file, by way of HTML."""

from io import BytesIO
from typing import IO
from zipfile import ZipFile

from ..limits import Limits
from .markup import html_text

_NAMESPACES = {
    "w": "http://schemas.openxmlformats.org/wordprocessingml/2006/main",
    "m": "http://schemas.openxmlformats.org/officeDocument/2006/math",
}
_WORD = f"{{{_NAMESPACES['w']}}}"
_MATH = f"{{{_NAMESPACES['m']}}}"
_HIDDEN = "//w:r[w:rPr/w:vanish[not(@w:val = '0' or @w:val = 'false' or @w:val = 'off')]]"
# mammoth drops an element that it does not know, with all the text inside.
_WRAPPERS = "fldSimple", "dir", "bdo", "ruby", "rubyBase"


def word_text(file: IO[bytes], limits: Limits) -> str:
    import mammoth

    copy = BytesIO()
    with ZipFile(file) as archive, ZipFile(copy, "w") as plain:
        for name in archive.namelist():
            has_text = name.startswith(("word/document", "word/footnotes", "word/endnotes")) and name.endswith(".xml")
            plain.writestr(name, _as_shown(archive.read(name)) if has_text else archive.read(name))
    described = mammoth.images.img_element(lambda _: {})
    page = mammoth.convert_to_html(
        copy, convert_image=described, include_embedded_style_map=False, external_file_access=False
    )
    return html_text(page.value, limits)


def _as_shown(part: bytes) -> bytes:
    """Without hidden text, and with wrapped text and the symbols of equations as plain runs."""
    from lxml import etree

    root = etree.fromstring(part, etree.XMLParser(resolve_entities=False, huge_tree=True))
    for run in root.xpath(_HIDDEN, namespaces=_NAMESPACES):
        run.clear()
    for symbols in list(root.iter(f"{_MATH}t")):
        symbols.tag = f"{_WORD}t"
        symbols.text = f"{symbols.text or ''} "  # or a fraction's two numbers would read as one
    for run in list(root.iter(f"{_MATH}r")):
        run.tag = f"{_WORD}r"
    etree.strip_tags(root, f"{_MATH}*", *(_WORD + name for name in _WRAPPERS))
    return bytes(etree.tostring(root))
