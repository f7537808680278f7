"""Between prefixes and a paged key-value cache. Many are dequantised and scattered into a layer in one launch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .language import kernel, power_of_two, tl
from .sequences import Ints, Prefix, ragged_range


class Loads(NamedTuple):
    prefixes: Sequence[Prefix]  # all of one dtype; held here so that the addresses in `table` stay valid
    slots: Sequence[Ints]  # where each prefix's last tokens go: the cache may hold its first ones already
    table: Tensor  # `load_table` on the device


def load_table(prefixes: Sequence[Prefix], slots: Sequence[Ints]) -> Ints:
    """[tokens, 5]: the prefix's two addresses and its length, the token's place in it, and the token's slot."""
    counts = np.array([len(own) for own in slots])
    sources = np.array([prefix.columns for prefix in prefixes])
    tokens = np.repeat(sources[:, 2] - counts, counts) + ragged_range(counts)
    return np.column_stack([np.repeat(sources, counts, axis=0), tokens, np.concatenate(slots)])


def gather(caches: Sequence[Tensor], slots: Tensor, sizes: list[int]) -> list[Tensor]:
    """The inverse of a scatter into every layer: a prefix's values for each run of `slots`, with the cache's heads."""
    _, heads, block, width = caches[0].shape
    blocks = slots // block
    offsets = slots % block
    prefixes = [caches[0].new_empty(len(caches), 2 * heads, size, width // 2) for size in sizes]
    for cache, layer in zip(caches, zip(*prefixes, strict=True), strict=True):
        rows = cache[blocks, :, offsets].unflatten(2, (2, -1))  # [tokens, heads, 2, head_dim]
        torch.split_with_sizes_copy(rows.permute(2, 1, 0, 3).flatten(0, 1), sizes, 1, out=layer)
    return prefixes


def scatter_torch(cache: Tensor, loads: Loads, layer: int, first_head: int = 0) -> None:
    """cache: [blocks, heads, block, 2 * head_dim], a key and then its value, strided on all but the last axis.

    Under tensor parallelism it has only some of the prefixes' heads, from `first_head` on.
    """
    _, heads, block, _ = cache.shape
    for prefix, slots in zip(loads.prefixes, loads.slots, strict=True):
        states = prefix.states(layer)[:, prefix.values.shape[2] - len(slots) :]
        rows = torch.cat(states.chunk(2), dim=2)[first_head : first_head + heads].transpose(0, 1)
        at = torch.from_numpy(slots).to(cache.device)
        cache[at // block, :, at % block] = rows.to(cache.dtype)


def scatter_triton(cache: Tensor, loads: Loads, layer: int, first_head: int = 0) -> None:
    like, (_, heads, block, _) = loads.prefixes[0].values, cache.shape
    kv_heads, head_dim = like.shape[1] // 2, like.shape[3]
    sizes = kv_heads, heads, block, head_dim, power_of_two(2 * heads), power_of_two(head_dim)
    _scatter[(len(loads.table),)](cache, loads.table, like, layer, first_head, *cache.stride()[:3], *sizes)


@kernel("layer", "first_head")
def _scatter(
    cache: tl.tensor,
    table: tl.tensor,
    like: tl.tensor,
    layer: tl.tensor,
    first_head: tl.tensor,
    BLOCK_STRIDE: tl.constexpr,
    HEAD_STRIDE: tl.constexpr,
    TOKEN_STRIDE: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HEADS: tl.constexpr,
    BLOCK: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_VECTORS: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
) -> None:
    row = table + tl.program_id(0) * 5
    # Without the alignment hint the loads below are a byte at a time.
    values = tl.multiple_of(tl.load(row).to(tl.pointer_type(like.dtype.element_ty)), 16)
    length, token, slot = tl.load(row + 2), tl.load(row + 3), tl.load(row + 4)
    vectors, dims = tl.arange(0, BLOCK_VECTORS).to(tl.int64)[:, None], tl.arange(0, BLOCK_DIM)[None, :]
    heads, is_value = vectors // 2, vectors % 2
    inside = (heads < HEADS) & (dims < DIM)
    source = ((2 * layer + is_value) * KV_HEADS + first_head + heads) * length + token
    states = tl.load(values + source * DIM + dims, inside, 0).to(tl.float32)
    if like.dtype.element_ty == tl.int8:
        scales = tl.load(row + 1).to(tl.pointer_type(tl.float32))
        states *= tl.load(scales + source, heads < HEADS, 0.0)
    target = slot // BLOCK * BLOCK_STRIDE + slot % BLOCK * TOKEN_STRIDE + heads * HEAD_STRIDE + is_value * DIM
    tl.store(cache + target + dims, states.to(cache.dtype.element_ty), inside)
