"""Which visual tokens a compressed document keeps. Text and marker tokens are always kept."""

import math
from collections.abc import Sequence

import numpy as np

from skimrank_kernels.sequences import Ints

from ..pairs.windows import Window
from ..settings import Pattern
from ..store.entry import Entry

# A Bayer matrix: the cells below any threshold are spread evenly, and the lower half is a chequerboard.
_BAYER = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]])


def kept_count(visual_tokens: int, keep: float) -> int:
    return math.ceil(visual_tokens * keep)


def kept_tokens(window: Window, keep: float) -> int:
    visual: int = window.cells.shape[1]
    return len(window) - visual + kept_count(visual, keep)


def kept_rows(
    window: Window, features: Sequence[Entry], image_token: int, keep: float, pattern: Pattern
) -> tuple[Ints, Ints]:
    """The window's rows that stay, and the numbers of the visual ones among its visual tokens. Both are in order."""
    rows, columns = window.cells
    priorities = [_BAYER[rows % 4, columns % 4]]
    if pattern == "ink" and features:
        detail = np.concatenate([entry.detail for entry in features if entry.detail is not None])
        priorities.append(-detail[: len(rows)])
    visual = np.sort(np.lexsort(priorities)[: kept_count(len(rows), keep)])
    stays = window.ids != image_token
    stays[np.flatnonzero(~stays)[visual]] = True
    return np.flatnonzero(stays), visual
