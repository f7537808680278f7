"""A planned document with its text tokenised: all that a query needs to know of it besides its tensors."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from .documents import fonts
from .documents.plan import PLANNER, Plan, Sheet
from .models.prompts import Prompter
from .settings import TextAs


class Section(NamedTuple):
    sheets: list[Sheet]
    ids: list[int]  # text that follows the sheets, with the prompt's characters that border it
    starts: list[int]  # each token's first character, then the text's length
    item: int | None
    page: int | None


@dataclass(frozen=True)
class Layout:
    sections: list[Section]
    text_as: TextAs | None
    warnings: tuple[str, ...]
    installed_fonts: str | None  # set where other installed fonts could give another layout
    planner: int = 1

    @classmethod
    def from_plan(cls, plan: Plan, prompter: Prompter) -> "Layout":
        style, sections = prompter.style, []
        for section in plan.sections:
            ids: list[int] = []
            starts: list[int] = []
            if section.text or not section.sheets:
                lead = "" if section.sheets else style.before_text
                ids, starts = prompter.encode_with_starts(lead + (section.text or style.empty) + style.after_text)
                starts = [min(max(start - len(lead), 0), len(section.text)) for start in starts] + [len(section.text)]
            sections.append(Section(section.sheets, ids, starts, section.item, section.page))
        installed = fonts.installed_digest() if plan.uses_installed_fonts else None
        return cls(sections, plan.text_as, tuple(plan.warnings), installed, PLANNER)

    @classmethod
    def from_json(cls, data: bytes) -> "Layout":
        rows, text_as, warnings, *made_with = json.loads(data)
        sections = [Section([_sheet(*fields) for fields in sheets], *rest) for sheets, *rest in rows]
        return cls(sections, text_as, tuple(warnings), *made_with)

    def to_json(self) -> bytes:
        return json.dumps(
            [self.sections, self.text_as, self.warnings, self.installed_fonts, self.planner], separators=(",", ":")
        ).encode()

    @property
    def is_current(self) -> bool:
        same_fonts = self.installed_fonts is None or self.installed_fonts == fonts.installed_digest()
        return self.planner == PLANNER and same_fonts


def _sheet(*fields: Any) -> Sheet:
    """JSON has no tuples."""
    sheet = Sheet(*fields)
    return sheet._replace(box=tuple(fields[-1])) if sheet.box else sheet
