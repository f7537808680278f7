"""When a file changes, the pages that look as they did keep their entries.

An entry's key holds its whole source's, so the entry is copied to its new key. Pages are compared by their pixels,
since a PDF's page may depend on any other part of its file.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from ...base.hashing import digest
from ...base.streams import ahead, batches
from ...documents.geometry import PageFormat
from ...documents.plan import Sheet, draw_sheets
from ...documents.source import Source
from ...documents.workers import WORKERS
from ...errors import SkimrankError
from ...pairs.corpus import Candidate
from ...scoring.pipeline import Pipeline
from .derivation import Derivation, Derived

_SHEETS_AT_ONCE = 8


def carry_over(pipeline: Pipeline, derivation: Derivation, candidates: Sequence[Candidate]) -> None:
    """To each, from the document that has its id now."""
    stored = pipeline.store.catalogue.sources_of([new.id for new in candidates if new.id])
    for new in candidates:
        if new.id not in stored or stored[new.id] == new.outline.source:
            continue
        is_text = all(item.kind == "text" for item in pipeline.corpus.source_of(new).items)
        if is_text and derivation.is_in_one_piece(new):  # an edited passage has nothing to keep
            continue
        with suppress(SkimrankError):  # the old one is gone or damaged, or the new one will fail in its turn
            (old,) = pipeline.corpus.stored([new.id])
            pipeline.tiers.copy(_originals(pipeline, derivation, old, new), new.outline.source)


def pixel_digests(source: Source, sheets: Iterable[Sheet], page_format: PageFormat) -> dict[Sheet, str]:
    def draw(group: list[Sheet]) -> dict[Sheet, str]:
        images = draw_sheets(source, group, page_format)
        return {sheet: digest(image.size, image.tobytes()) for sheet, image in zip(group, images, strict=True)}

    groups = batches(dict.fromkeys(sheets), lambda _: 1, _SHEETS_AT_ONCE)
    return {sheet: own for drawn in ahead(draw, groups, WORKERS) for sheet, own in drawn.items()}


def _originals(pipeline: Pipeline, derivation: Derivation, old: Candidate, new: Candidate) -> dict[str, str]:
    """From each key that `new` lacks to one of `old` that has the same tensors."""
    wanted = derivation.entries(new)
    held = derivation.entries(old)
    absent = pipeline.tiers.absent([own.key for own in wanted + held])
    wanted = [own for own in wanted if own.key in absent]
    held = [own for own in held if own.key not in absent]
    shapes = {own.shape for own in wanted} & {own.shape for own in held}
    if not shapes:
        return {}
    old_contents = _contents(pipeline, old, [own for own in held if own.shape in shapes])
    new_contents = _contents(pipeline, new, [own for own in wanted if own.shape in shapes])
    by_content = {content: key for key, content in old_contents.items()}
    return {key: by_content[content] for key, content in new_contents.items() if content in by_content}


def _contents(pipeline: Pipeline, candidate: Candidate, derived: Sequence[Derived]) -> dict[str, str]:
    """By key."""
    sheets = (sheet for own in derived for sheet in own.sheets)
    pixels = pixel_digests(pipeline.corpus.source_of(candidate), sheets, pipeline.model.profile.page)
    return {own.key: digest(own.shape, [pixels[sheet] for sheet in own.sheets]) for own in derived}
