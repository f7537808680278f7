"""A run of tokens as the decoder reads it. A pair is three of them: the prompt's head, a window, and its tail."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256

import numpy as np

from skimrank_kernels.sequences import Ints

from ..documents.plan import Sheet

NO_CELLS = np.zeros((2, 0), np.int64)


@dataclass(eq=False, slots=True, weakref_slot=True)
class Segment:
    """Its arrays may be shared with other segments, so nothing writes to them."""

    key: str  # of its content: two segments with one key give the decoder the same input
    ids: Ints  # [tokens]
    positions: Ints  # [3, tokens], from 0
    span: int  # the position of whatever follows
    cells: Ints  # [2, visual tokens]: each one's row and column in its image
    source: str = ""  # the key of the document that it comes from
    sheets: tuple[Sheet, ...] = ()  # behind its visual tokens, in order
    picks: Ints | None = None  # which of the sheets' visual tokens these are; None is all
    _sheet_keys: list[str] | None = field(default=None, init=False)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def sheet_keys(self) -> list[str]:
        if self._sheet_keys is None:
            self._sheet_keys = [sheet.key(self.source) for sheet in self.sheets]
        return self._sheet_keys

    def after(self, tokens: int) -> "Segment":
        """The rest of a run of text, at its old positions."""
        if not tokens:
            return self
        return Segment(f"{self.key}+{tokens}", self.ids[tokens:], self.positions[:, tokens:], self.span, NO_CELLS)


def text_segment(ids: Sequence[int] | Ints) -> Segment:
    array = np.array(ids, np.int64)
    return Segment(content_key(array.data), array, text_positions(len(array)), len(array), NO_CELLS)


def content_key(data: bytes | memoryview) -> str:
    """As `digest`, for what is already bytes. It runs for every window that a query meets for the first time."""
    return sha256(data).hexdigest()[:32]


def text_positions(count: int) -> Ints:
    return _counting(1 << count.bit_length())[:, :count]


@lru_cache
def _counting(count: int) -> Ints:
    return np.arange(count)[None].repeat(3, axis=0)
