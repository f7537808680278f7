"""Where each sequence of a packed batch lies, and what it attends to besides itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from . import columns

Ints = NDArray[np.int64]


class Prefix:
    """One document's stored keys (the first kv_heads) and values (the rest), in int8 or in the queries' dtype."""

    __slots__ = "columns", "scales", "values"

    def __init__(self, values: Tensor, scales: Tensor | None = None) -> None:
        self.values = values  # [layers, 2 * kv_heads, tokens, head_dim]
        self.scales = scales  # for int8: float32 [layers, 2 * kv_heads, tokens]
        self.columns = values.data_ptr(), 0 if scales is None else scales.data_ptr(), values.shape[2]

    def states(self, layer: int) -> Tensor:
        """[2 * kv_heads, tokens, head_dim]"""
        return self.values[layer] if self.scales is None else self.values[layer] * self.scales[layer, ..., None]


class Tiling(NamedTuple):
    rows: int
    keys: int
    warps: int
    stages: int


SHORT = Tiling(64, 64, 4, 2)
LONG = Tiling(128, 64, 8, 3)
FLOAT32 = Tiling(32, 32, 4, 1)  # four-byte tiles of the other two overflow sm_86's shared memory
LONG_FROM = 1024


@dataclass(frozen=True)
class Sequences:
    """A sequence attends to a span of the shared keys, then to its stored prefix, then to itself."""

    spans: Ints  # [sequences, 4]: first row, length, first shared row, shared length
    prefixes: Sequence[Prefix | None] | None  # held here so that the addresses in `tiles` stay valid
    tiling: Tiling
    tiles: Tensor  # `tile_table` on the device
    quantised: bool = True  # whether the prefixes are in int8; all are alike


def choose_tiling(spans: Ints, device: torch.device, dtype: torch.dtype, stored: bool) -> Tiling:
    if device.type == "cuda" and dtype == torch.float32:
        return FLOAT32
    return LONG if not stored and spans[:, 1].max() >= LONG_FROM else SHORT


def tile_table(spans: Ints, prefixes: Sequence[Prefix | None] | None, tokens_per_tile: int) -> Ints:
    """[tiles, columns.COUNT]

    Addresses let one launch read many documents wherever the cache holds them, and let a CUDA graph be replayed.
    """
    table = np.zeros((len(spans), columns.COUNT), np.int64)
    table[:, : columns.PREFIX_VALUES] = spans
    if prefixes is not None:
        cells = [cell for prefix in prefixes for cell in (prefix.columns if prefix else (0, 0, 0))]
        table[:, columns.PREFIX_VALUES : columns.FIRST_TOKEN] = np.array(cells).reshape(-1, 3)
    counts = -(-spans[:, 1] // tokens_per_tile)
    table = table.repeat(counts, axis=0)
    table[:, columns.FIRST_TOKEN] = ragged_range(counts) * tokens_per_tile
    return table


def ragged_range(counts: Ints) -> Ints:
    """0..counts[0], 0..counts[1], ... end to end."""
    firsts: Ints = (counts.cumsum() - counts).repeat(counts)
    return np.arange(len(firsts), dtype=np.int64) - firsts
