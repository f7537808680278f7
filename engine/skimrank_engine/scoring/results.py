from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..base.page_ids import Id
from ..documents.geometry import Box
from ..settings import Mode, TextAs

if TYPE_CHECKING:
    from PIL import Image


@dataclass(slots=True)
class Part:
    """A page or window of a document, scored on its own."""

    logit: float
    item: int | None  # which element of a list document; None where loose text and images were read together
    page: int | None  # from 1, in a PDF or a multi-page TIFF
    start: int | None  # the characters of the document's text that it holds
    end: int | None
    box: Box | None = None  # in a very tall or wide page: left, top, right, bottom, as shares of its sides


@dataclass(slots=True)
class Result:
    index: int  # the candidate's position in the request
    id: str | None
    score: float  # from 0 to 1, and in the order of the ranking
    logit: float  # the best part's, which does not depend on the other candidates
    truncated: bool
    mode: Mode  # what gave the logit: "exact" or "fast"
    best_part: int  # among `parts`
    parts: list[Part]
    text_as: TextAs | None  # how the document's text went in, if it has any
    warnings: tuple[str, ...]
    tokens: int  # in the document's pairs, with the prompt

    @property
    def page(self) -> int | None:
        return self.parts[self.best_part].page

    @property
    def box(self) -> Box | None:
        return self.parts[self.best_part].box


class Ranking(list[Result]):
    """Results, best first, and what was not scored."""

    def __init__(self, results: Iterable[Result] = (), unknown: Iterable[Id] = (), left_out: int = 0) -> None:
        super().__init__(results)
        self.unknown = list(unknown)  # the ids that `skip_unknown` passed over, as they were given
        self.left_out = left_out  # by a search: pages that have no text, and were not scored


@dataclass(frozen=True)
class Page:
    id: str
    number: int | None  # None where the document has no pages
    image: "Image.Image"  # RGB
    text: str  # a PDF's text layer; empty for a scan or an image
    truncated: bool = False  # the image shows only a part of a long text
