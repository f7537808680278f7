"""A query as the prompt takes it: text, or images with any text after them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..documents.plan import Sheet
from .segment import Segment, content_key, text_positions, text_segment

IMAGES = -2  # among a prompt's ids, where the query's images go


class ImageQuery(NamedTuple):
    text: str
    images: Segment  # with their markers
    features: Sequence[Any]  # the store's entry for each sheet

    @property
    def sheets(self) -> tuple[Sheet, ...]:
        return self.images.sheets


Query: TypeAlias = str | ImageQuery


def with_images(ids: list[int], images: Segment) -> Segment:
    """One side of a prompt, whose images go in at the first place for them, if it has one."""
    if IMAGES not in ids:
        return text_segment(ids)
    start = ids.index(IMAGES)
    after = [id_ for id_ in ids[start:] if id_ != IMAGES]
    all_ids = np.concatenate([np.array(ids[:start], np.int64), images.ids, np.array(after, np.int64)])
    resumed = start + images.span
    positions = np.hstack([text_positions(start), images.positions + start, text_positions(len(after)) + resumed])
    key = content_key(images.key.encode() + all_ids.tobytes())
    return Segment(key, all_ids, positions, resumed + len(after), images.cells, images.source, images.sheets)
