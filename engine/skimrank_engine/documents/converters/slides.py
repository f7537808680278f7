"""The text of each slide: its shapes and tables, its diagrams, its charts' labels and its notes."""

from collections.abc import Iterator
from typing import IO, Any

from .grids import row_line

_NAMESPACES = {
    "a": "http://schemas.openxmlformats.org/drawingml/2006/main",
    "c": "http://schemas.openxmlformats.org/drawingml/2006/chart",
    "mc": "http://schemas.openxmlformats.org/markup-compatibility/2006",
    "p": "http://schemas.openxmlformats.org/presentationml/2006/main",
}
# python-pptx's shapes leave out diagrams, and whatever has a fallback for older versions.
_LINES = (
    "(//a:p[not(ancestor::a:tr)] | //a:tr | //c:strCache//c:v | //p:pic//p:cNvPr/@descr)[not(ancestor::mc:Fallback)]"
)
_RUNS = "a:r/a:t | a:br | a:fld[not(@type = 'slidenum')]/a:t | self::c:v"


def slide_lines(file: IO[bytes]) -> Iterator[Iterator[str]]:
    from pptx import Presentation

    return map(_lines, Presentation(file).slides)


def _lines(slide: Any) -> Iterator[str]:
    from pptx.opc.constants import RELATIONSHIP_TYPE

    yield from _part_lines(slide.part)
    for link in slide.part.rels.values():
        if link.reltype in (RELATIONSHIP_TYPE.CHART, RELATIONSHIP_TYPE.DIAGRAM_DATA) and not link.is_external:
            yield from dict.fromkeys(_part_lines(link.target_part))  # each series repeats the categories
    if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame):
        yield notes.text.replace("\v", "\n")


def _part_lines(part: Any) -> Iterator[str]:
    from lxml import etree

    root = etree.fromstring(part.blob, etree.XMLParser(resolve_entities=False))
    for line in root.xpath(_LINES, namespaces=_NAMESPACES):
        if isinstance(line, str):
            yield str(line)
        elif cells := line.findall("a:tc", _NAMESPACES):
            yield row_line(map(_cell_text, cells))
        else:
            yield _text(line)


def _cell_text(cell: Any) -> str:
    paragraphs = map(_text, cell.iterfind(".//a:p", _NAMESPACES))
    return " ".join(" ".join(paragraphs).split())


def _text(line: Any) -> str:
    runs = line.xpath(_RUNS, namespaces=_NAMESPACES)
    return "".join("\n" if run.tag.endswith("}br") else run.text or "" for run in runs)
