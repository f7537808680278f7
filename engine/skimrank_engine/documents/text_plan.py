"""A document's plan for a model that reads only text. A PDF goes in as its text layer, page by page."""

from ..errors import SkimrankError
from ..settings import TextAs
from .geometry import PageFormat
from .page_text import page_texts
from .plan import Plan, PlannedSection, plan_document
from .source import Limits, Source
from .typesetting import is_blank

_REMEDY = "this model reads only text; run OCR on it, or use a vision model"
_PAGES_NAMED = 10


def plan_text(source: Source, page_format: PageFormat, _: TextAs, limits: Limits, is_stored: bool = False) -> Plan:
    if any(item.kind == "image" for item in source.items):
        raise SkimrankError(f"it is an image, and {_REMEDY}")
    plan = plan_document(source, page_format, "tokens", limits, is_stored)
    drawn = {(section.item, section.page) for section in plan.sections if section.sheets}
    if not drawn:
        return plan
    sections = [
        PlannedSection([], text.strip() if page else text, item, page) for item, page, text in page_texts(source)
    ]
    limits.check("characters", sum(len(section.text) for section in sections))
    blank = [section.page for section in sections if (section.item, section.page) in drawn and is_blank(section.text)]
    # A report may have a photo for its cover, and a scan a typed one.
    if 2 * len(blank) > len(drawn):
        raise SkimrankError(f"it is a scan ({len(blank):,} of {len(drawn):,} pages have no text), and {_REMEDY}")
    if blank:
        pages = ", ".join(map(str, blank[:_PAGES_NAMED])) + (" and others" if len(blank) > _PAGES_NAMED else "")
        plan.warnings.append(f"these pages have no text layer, and were read as empty: {pages}")
    return Plan(sections, "tokens", plan.warnings)
