"""A planned document with its text tokenised: all that a query needs to know of it besides its tensors."""

import json
from dataclasses import dataclass
from typing import NamedTuple

from .documents import fonts
from .documents.plan import Plan, Sheet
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
        return cls(sections, plan.text_as, tuple(plan.warnings), installed)

    @classmethod
    def from_json(cls, data: bytes) -> "Layout":
        rows, text_as, warnings, installed = json.loads(data)
        sections = [Section([Sheet(*sheet) for sheet in sheets], *rest) for sheets, *rest in rows]
        return cls(sections, text_as, tuple(warnings), installed)

    def to_json(self) -> bytes:
        return json.dumps(
            [self.sections, self.text_as, self.warnings, self.installed_fonts], separators=(",", ":")
        ).encode()

    @property
    def is_current(self) -> bool:
        return self.installed_fonts is None or self.installed_fonts == fonts.installed_digest()
