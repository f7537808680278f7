"""What a coded token carries besides its codes, in one int64: its three rotary positions, and its kind.

Tokens of one kind have like keys and values, so a codec stores only their difference from the kind's mean.
"""

import numpy as np
import torch
from torch import Tensor

from skimrank_kernels.sequences import Ints

from ..models.segment import Segment

TAG_BYTES = 8

_POSITION_BITS = 18
MOST_POSITIONS = 1 << _POSITION_BITS

# Stores hold these numbers.
_TEXT, _CLOSES_IMAGE, _OPENS_IMAGE, _BEFORE_OPENING, _FIRST_CELL = range(5)
_CELL_SIDE = 8  # visual tokens take their kind from their place in a square of this side
_FIRST_LEAD = _FIRST_CELL + _CELL_SIDE**2
_MOST_LEAD_KINDS = 128


def kind_count(lead: Segment) -> int:
    return _FIRST_LEAD + min(len(lead), _MOST_LEAD_KINDS)


def tags_of(head: Segment, window: Segment, lead: Segment, image_token: int) -> Ints:
    """For the window's tokens and then the lead's, as they follow the head."""
    visual = window.ids == image_token
    kinds = np.full(len(window), _TEXT)
    kinds[:-2][visual[2:]] = _BEFORE_OPENING
    kinds[:-1][visual[1:]] = _OPENS_IMAGE
    kinds[1:][visual[:-1]] = _CLOSES_IMAGE
    rows, columns = window.cells % _CELL_SIDE
    kinds[visual] = _FIRST_CELL + rows * _CELL_SIDE + columns
    tags: Ints = np.concatenate([kinds, np.minimum(_FIRST_LEAD + np.arange(len(lead)), kind_count(lead) - 1)])
    for axis in head.span + np.hstack([window.positions, window.span + lead.positions]):
        tags = tags << _POSITION_BITS | axis
    return tags


def kinds_of(tags: Tensor) -> Tensor:
    return tags >> 3 * _POSITION_BITS


def positions_of(tags: Tensor) -> Tensor:
    """[3, tokens]"""
    return torch.stack([tags >> 2 * _POSITION_BITS, tags >> _POSITION_BITS, tags]) & MOST_POSITIONS - 1
