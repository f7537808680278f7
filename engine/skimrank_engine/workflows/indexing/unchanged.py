"""When a file changes, the pages that look as they did keep their entries.

An entry's key holds its whole source's, so the entry is copied to its new key. Pages are compared by their pixels,
since a PDF's page may depend on any other part of its file.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ...base.hashing import digest
from ...base.streams import ahead, batches
from ...documents.geometry import PageFormat
from ...documents.plan import Sheet, draw_sheets
from ...documents.source import Source
from ...documents.workers import WORKERS
from ...errors import SkimrankError
from ...pairs.corpus import Candidate
from ...pairs.windows import Window
from ...scoring.pipeline import Pipeline

_SHEETS_AT_ONCE = 8


class Derived(NamedTuple):
    """An entry's key, and all that it was made from."""

    key: str
    shape: str  # everything but the pixels
    sheets: tuple[Sheet, ...]


def of_sheet(key: str, sheet: Sheet) -> Derived:
    return Derived(key, f"sheet {sheet.size}", (sheet,))


def of_window(key: str, window: Window, route: int) -> Derived:
    arrays = window.ids, window.positions, window.cells, window.picks
    return Derived(key, digest(route, *(None if own is None else own.tobytes() for own in arrays)), window.sheets)


def carry_over(pipeline: Pipeline, new: Candidate, derived: Callable[[Candidate], list[Derived]]) -> None:
    """From the document that has this one's id now."""
    assert new.id
    assert new.source
    with suppress(SkimrankError):  # the old one is gone or damaged, or the new one will fail in its turn
        (old,) = pipeline.corpus.stored([new.id])
        wanted = _with_absence(pipeline, derived(new), True)
        held = _with_absence(pipeline, derived(old), False)
        shapes = {own.shape for own in wanted} & {own.shape for own in held}
        page_format = pipeline.model.profile.page
        old_keys = _contents(pipeline.corpus.source_of(old), [own for own in held if own.shape in shapes], page_format)
        new_keys = _contents(new.source, [own for own in wanted if own.shape in shapes], page_format)
        by_content = {content: key for key, content in old_keys.items()}
        originals = {key: by_content[content] for key, content in new_keys.items() if content in by_content}
        pipeline.tiers.copy(originals, new.source.key)


def pixel_digests(source: Source, sheets: Iterable[Sheet], page_format: PageFormat) -> dict[Sheet, str]:
    def draw(group: list[Sheet]) -> dict[Sheet, str]:
        images = draw_sheets(source, group, page_format)
        return {sheet: digest(image.size, image.tobytes()) for sheet, image in zip(group, images, strict=True)}

    groups = batches(dict.fromkeys(sheets), lambda _: 1, _SHEETS_AT_ONCE)
    return {sheet: own for drawn in ahead(draw, groups, WORKERS) for sheet, own in drawn.items()}


def _with_absence(pipeline: Pipeline, derived: Sequence[Derived], is_absent: bool) -> list[Derived]:
    absent = pipeline.tiers.absent([own.key for own in derived])
    return [own for own in derived if (own.key in absent) == is_absent]


def _contents(source: Source, derived: Sequence[Derived], page_format: PageFormat) -> dict[str, str]:
    """By key. Entries of equal content hold equal tensors."""
    pixels = pixel_digests(source, (sheet for own in derived for sheet in own.sheets), page_format)
    return {own.key: digest(own.shape, [pixels[sheet] for sheet in own.sheets]) for own in derived}
