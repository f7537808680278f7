"""A candidate as a cross encoder takes it: one picture if it sees pictures, and otherwise text."""

from functools import lru_cache
from typing import NamedTuple, TypeAlias

from PIL import Image

from skimrank_engine.documents import pdf
from skimrank_engine.documents.geometry import View
from skimrank_engine.documents.images import ImageFile
from skimrank_engine.documents.page_text import PageText, page_texts
from skimrank_engine.documents.source import Document, Limits, Source, document_name, read_source
from skimrank_engine.documents.workers import in_worker
from skimrank_engine.errors import SkimrankError, blame

Content: TypeAlias = str | Image.Image

# 144 dots an inch, up to this side. A peer's own processor then shrinks the page to its budget.
_PIXELS_PER_POINT = 2
_LONGEST_SIDE = 4096

_parts = lru_cache(8)(page_texts)  # a list may hold many pages of one file


class Shown(NamedTuple):
    document: Document
    transcript: str = ""  # a page's text, where its collection has that
    page: int | None = None  # None is the whole document

    def size(self, content: Content) -> int:
        """The bytes that a peer needs stored: the text that it reads, or else the file."""
        if isinstance(content, str):
            return len(content.encode())
        source = read_source(self.document, "a candidate", Limits())
        return source.size // (len(_parts(source)) if self.page else 1)


def content_of(shown: Shown, sees_images: bool) -> Content:
    """A file of several pages goes in as its text layer."""
    if isinstance(shown.document, str):
        return shown.document
    if shown.transcript and shown.page is None and not sees_images:
        return shown.transcript
    name = document_name(shown.document, "a candidate")
    source = read_source(shown.document, name, Limits())
    with blame(name, SkimrankError):
        parts = [part for part in _parts(source) if shown.page in (None, part.page)]
        if not parts:
            raise SkimrankError(f"it has no page {shown.page}")
        if sees_images and len(parts) == 1 and (picture := _picture(source, parts[0])):
            return picture
    return "\n".join(part.text for part in parts).strip() or shown.transcript


def _picture(source: Source, part: PageText) -> Image.Image | None:
    kind, data = source.items[part.item or 0]
    leaf = (part.page or 1) - 1
    if kind == "image":
        file = ImageFile(data)
        return file.viewed(list(file.pages(Limits().check))[leaf].frame)
    if kind != "pdf":
        return None
    width, height = in_worker(pdf.survey, data, Limits(), False).pages[leaf].size
    scale = min(_PIXELS_PER_POINT, _LONGEST_SIDE / max(width, height))
    view = View((max(round(width * scale), 1), max(round(height * scale), 1)))
    return in_worker(pdf.rasterise, f"{source.key}/{part.item}", data, [(leaf, view)])[0]
