"""The labels that a PDF prints on its pages, such as "iv" or "A-2". Some loaders give these in place of numbers."""

from contextlib import closing

from .pdf_file import PdfFile, pdfium_turn
from .source import Source
from .workers import in_worker


def page_labels(source: Source) -> list[str] | None:
    """One for each page, and its number where it has none. None unless the document holds a PDF."""
    data = next((item.data for item in source.items if item.kind == "pdf"), None)
    return None if data is None else in_worker(_labels, data)


def _labels(data: bytes) -> list[str]:
    with pdfium_turn(), closing(PdfFile(data)) as file:
        return [file.document.get_page_label(leaf) or str(leaf + 1) for leaf in range(len(file.document))]
