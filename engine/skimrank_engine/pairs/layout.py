"""A planned document with its text tokenised: all that a query needs to know of it besides its tensors."""

import base64
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..documents import fonts
from ..documents.plan import PLANNER, Plan, Sheet
from ..models.prompts import Prompter
from ..models.tokenising import Int32s
from ..settings import TextAs

NO_TOKENS = np.zeros(0, np.int32)


class Section(NamedTuple):
    sheets: list[Sheet]
    ids: Int32s  # text that follows the sheets, with the prompt's characters that border it
    starts: Int32s  # each token's first character, then the text's length
    item: int | None
    page: int | None


@dataclass(slots=True)
class Layout:
    sections: list[Section]
    text_as: TextAs | None
    warnings: tuple[str, ...]
    installed_fonts: str | None  # set where other installed fonts could give another layout
    planner: int = 1
    is_whole: bool = True  # if not, it holds only the first tokens of its text, and must not be kept

    @classmethod
    def from_plan(cls, plan: Plan, prompter: Prompter, most_tokens: int | None = None) -> "Layout":
        """A text of over `most_tokens` may be tokenised only one token past them."""
        sections = []
        is_whole = True
        for section in plan.sections:
            ids = starts = NO_TOKENS
            if section.text or not section.sheets:
                lead = "" if section.sheets else prompter.style.before_text
                ids, starts, is_all = _bordered_tokens(lead, section.text, prompter, most_tokens)
                is_whole &= is_all
            sections.append(Section(section.sheets, ids, starts, section.item, section.page))
        installed = fonts.installed_digest() if plan.uses_installed_fonts else None
        return cls(sections, plan.text_as, tuple(plan.warnings), installed, PLANNER, is_whole)

    @classmethod
    def from_json(cls, data: bytes) -> "Layout":
        rows, text_as, warnings, *made_with = json.loads(data.decode())
        sections = [
            Section(list(map(_sheet, sheets)), _array(ids), _array(starts), *rest)
            for sheets, ids, starts, *rest in rows
        ]
        return cls(sections, text_as, tuple(warnings), *made_with)

    def to_json(self) -> bytes:
        assert self.is_whole
        fields = [self.sections, self.text_as, self.warnings, self.installed_fonts, self.planner]
        return json.dumps(fields, separators=(",", ":"), default=_base64).encode()

    @property
    def is_current(self) -> bool:
        same_fonts = self.installed_fonts is None or self.installed_fonts == fonts.installed_digest()
        return self.planner == PLANNER and same_fonts


def _bordered_tokens(lead: str, text: str, prompter: Prompter, most: int | None) -> tuple[Int32s, Int32s, bool]:
    style = prompter.style
    body = text.strip() if "document" in style.trimmed else text
    skipped = len(text) - len(text.lstrip()) if len(body) < len(text) else 0
    bordered = lead + (body or style.empty) + style.after_text + style.followed_by
    (ids, starts), is_all = prompter.tokenise(bordered, most)
    count = len(ids) - prompter.lookahead if is_all else len(ids)
    starts = np.append(starts[:count] + (skipped - len(lead)), np.int32(len(text)))
    return ids[:count], starts.clip(0, len(text)), is_all


def _base64(array: Int32s) -> str:
    """As a list, each number would take ten times the memory on its way."""
    return base64.b64encode(array.astype("<i4").tobytes()).decode()


def _array(stored: str | list[int]) -> Int32s:
    """Format 1 of the store has lists."""
    if not stored:
        return NO_TOKENS
    return np.array(stored, np.int32) if isinstance(stored, list) else np.frombuffer(base64.b64decode(stored), "<i4")


def _sheet(fields: list[Any]) -> Sheet:
    """JSON has no tuples."""
    sheet = Sheet(*fields)
    return sheet._replace(box=tuple(fields[-1])) if sheet.box else sheet
