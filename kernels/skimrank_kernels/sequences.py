"""Where each sequence of a packed batch lies, and what it attends to besides itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Ints = NDArray[np.int64]

TILE_COLUMNS = 8


class Prefix(NamedTuple):
    """One document's stored keys (the first kv_heads) and values (the rest)."""

    values: Tensor  # int8 [layers, 2 * kv_heads, tokens, head_dim]
    scales: Tensor  # float32 [layers, 2 * kv_heads, tokens]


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


def choose_tiling(spans: Ints, device: torch.device, dtype: torch.dtype, stored: bool) -> Tiling:
    if device.type == "cuda" and dtype == torch.float32:
        return FLOAT32
    return LONG if not stored and spans[:, 1].max() >= LONG_FROM else SHORT


def tile_table(spans: Ints, prefixes: Sequence[Prefix | None] | None, tokens_per_tile: int) -> Ints:
    """[tiles, 8]: the span, the prefix's two addresses and its length, and the tile's first token.

    Addresses let one launch read many documents wherever the cache holds them, and let a CUDA graph be replayed.
    """
    table = np.zeros((len(spans), TILE_COLUMNS), np.int64)
    table[:, :4] = spans
    if prefixes is not None:
        table[:, 4:7] = [
            (0, 0, 0) if p is None else (p.values.data_ptr(), p.scales.data_ptr(), p.scales.shape[2]) for p in prefixes
        ]
    counts = -(-spans[:, 1] // tokens_per_tile)
    table = np.repeat(table, counts, axis=0)
    table[:, 7] = ragged_range(counts) * tokens_per_tile
    return table


def ragged_range(counts: Ints) -> Ints:
    """0..counts[0], 0..counts[1], ... end to end."""
    firsts: Ints = np.repeat(counts.cumsum() - counts, counts)
    return np.arange(len(firsts), dtype=np.int64) - firsts
