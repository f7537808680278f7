"""Subsample and quantise: gather the kept rows of keys and values as int8, with a scale per token and head."""

from __future__ import annotations

from torch import Tensor

from .language import kernel, power_of_two, tl


def quantize_torch(kv: Tensor, rows: Tensor, values: Tensor, scales: Tensor) -> None:
    """kv: [tokens, 2 * kv_heads, head_dim], whose rows may be strided; rows: [kept].

    Fills values, int8 [2 * kv_heads, kept, head_dim], and scales, float32 [2 * kv_heads, kept].
    """
    kept = kv[rows].transpose(0, 1).float()
    scales.copy_(kept.abs().amax(2).clamp_min(1e-12) / 127)
    values.copy_((kept / scales[..., None] + 0.5).floor())


def quantize_triton(kv: Tensor, rows: Tensor, values: Tensor, scales: Tensor) -> None:
    _, heads, head_dim = kv.shape
    blocks = power_of_two(heads), power_of_two(head_dim)
    _quantize[(len(rows),)](kv, rows, values, scales, kv.stride(0), heads, head_dim, *blocks)


# A layer's slice of the scales is aligned for some counts of rows and not for others.
@kernel("scales")
def _quantize(
    kv: tl.tensor,
    rows: tl.tensor,
    values: tl.tensor,
    scales: tl.tensor,
    STRIDE: tl.constexpr,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_HEADS: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
) -> None:
    heads, dims = tl.arange(0, BLOCK_HEADS), tl.arange(0, BLOCK_DIM)
    inside = (heads < HEADS)[:, None] & (dims < DIM)[None, :]
    source = kv + tl.load(rows + tl.program_id(0)) * STRIDE + heads[:, None] * DIM + dims[None, :]
    states = tl.load(source, inside, 0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(states), 1), 1e-12) / 127
    slots = heads.to(tl.int64) * tl.num_programs(0) + tl.program_id(0)
    tl.store(scales + slots, scale, heads < HEADS)
    rounded = tl.floor(states / scale[:, None] + 0.5).to(tl.int8)
    tl.store(values + slots[:, None] * DIM + dims[None, :], rounded, inside)
