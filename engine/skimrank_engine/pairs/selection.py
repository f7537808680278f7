"""Which parts of its documents a request takes, and what it is charged for them."""

from dataclasses import dataclass

from ..base.page_ids import UNPAGED
from .allowance import Allowance
from .outline import Outline


@dataclass(frozen=True)
class Selection:
    allowance: Allowance | None = None
    cut: int | None = None  # no window will be asked to hold more tokens
    per_page: bool = False  # each page of a document is a candidate
    skip_unknown: bool = False
    shortlisted: int | None = None  # the most tokens that will be scored of a text

    @property
    def most_tokens(self) -> int:
        """How far a text need be tokenised."""
        left = (self.allowance or Allowance()).tokens_left
        return min(left, self.cut or left)

    def take(self, outline: Outline, page: int | None) -> list[Outline]:
        """Nothing, if the document has no such page."""
        # The text index has one unnumbered entry for a PDF whose text it could not read.
        if page is None or (page == UNPAGED and not outline.of_page(page)):
            taken = outline.each_page() if self.per_page else [outline]
        else:
            taken = [own] if (own := outline.of_page(page)) else []
        if self.allowance:
            for own in taken:
                own.charge(self.allowance, self.cut, self.shortlisted)
        return taken
