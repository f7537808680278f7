"""A document's plan for a model that reads only text. A PDF goes in as its text layer, page by page."""

from collections.abc import Sequence

from ..errors import SkimrankError
from ..settings import TextAs
from .geometry import PageFormat
from .page_text import PageText, page_texts
from .plan import Plan, PlannedSection, plan_document
from .scans import scanned_pages
from .source import Limits, Source
from .typesetting import is_blank
from .workers import in_worker

_REMEDY = "this model reads only text; run OCR on it, or use a vision model"
_ABOUT_DRAWING = "may be drawn wrongly"
_PAGES_NAMED = 10
_LONGEST_STAMP = 200  # characters


def plan_text(source: Source, page_format: PageFormat, _: TextAs, limits: Limits, is_stored: bool = False) -> Plan:
    if any(item.kind == "image" for item in source.items):
        raise SkimrankError(f"it is an image, and {_REMEDY}")
    plan = plan_document(source, page_format, "tokens", limits, is_stored)
    if not any(section.sheets for section in plan.sections):
        return plan
    texts = page_texts(source)
    limits.check("characters", sum(len(own.text) for own in texts))
    pdf_pages = [own for own in texts if own.item is not None and source.items[own.item].kind == "pdf"]
    _refuse_scan(source, pdf_pages)
    warnings = [warning for warning in plan.warnings if not warning.endswith(_ABOUT_DRAWING)]
    # An empty page's logit says nothing of its picture, and could beat those of the pages that were read.
    if blank := [own.page for own in pdf_pages if is_blank(own.text)]:
        pages = ", ".join(map(str, blank[:_PAGES_NAMED])) + (" and others" if len(blank) > _PAGES_NAMED else "")
        warnings.append(f"these pages have no text layer, and were not scored: {pages}")
    sections = [
        PlannedSection([], text.strip() if page else text, item, page)
        for item, page, text in texts
        if not is_blank(text)
    ]
    return Plan(sections, "tokens", warnings)


def _refuse_scan(source: Source, pages: Sequence[PageText]) -> None:
    """A report may have a photo for its cover, and a scan a typed one. So most pages decide."""
    unread = sum(is_blank(own.text) for own in pages)
    sparse = [own for own in pages if not is_blank(own.text) and len(own.text) <= _LONGEST_STAMP]
    if 2 * (unread + len(sparse)) <= len(pages):
        return
    for index, item in enumerate(source.items):
        if numbers := [own.page for own in sparse if own.item == index and own.page]:
            unread += len(in_worker(scanned_pages, item.data, numbers))
    if 2 * unread > len(pages):
        found = f"{unread:,} of {len(pages):,} pages have no text, or only a stamp"
        raise SkimrankError(f"it is a scan ({found}), and {_REMEDY}")
