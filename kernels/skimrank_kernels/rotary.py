"""Per-head RMS norm of queries and keys, then their rotation, in place. Dimension j pairs with j + head_dim / 2."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from .language import kernel, power_of_two, tl


def rotary_torch(qkv: Tensor, turns: Tensor, kv_heads: int, norms: Tensor | None = None, eps: float = 0.0) -> None:
    """qkv: [tokens, heads + 2 * kv_heads, head_dim]; turns: float32 [tokens, head_dim], cosines then sines.

    norms: [2, head_dim], the weights for queries and for keys, in models that have them.
    """
    rotated = qkv[:, :-kv_heads]
    states = rotated.float()
    if norms is not None:
        states = F.rms_norm(states, states.shape[2:], eps=eps)
        states[:, :-kv_heads] *= norms[0]
        states[:, -kv_heads:] *= norms[1]
    first, second = states.chunk(2, dim=2)
    cos, sin = turns[:, None].chunk(2, dim=2)
    halves = (first * cos).addcmul_(second, sin, value=-1), (second * cos).addcmul_(first, sin)
    rotated.copy_(torch.cat(halves, dim=2))


def rotary_triton(qkv: Tensor, turns: Tensor, kv_heads: int, norms: Tensor | None = None, eps: float = 0.0) -> None:
    tokens, all_heads, head_dim = qkv.shape
    heads, half = all_heads - 2 * kv_heads, head_dim // 2
    blocks = power_of_two(heads), power_of_two(kv_heads), power_of_two(half)
    _rotary[(tokens,)](qkv, turns, norms, eps, heads, kv_heads, half, *blocks)


@kernel()
def _rotate_heads(
    base: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    norms: tl.tensor,
    eps: tl.tensor,
    NORM_ROW: tl.constexpr,
    COUNT: tl.constexpr,
    HALF: tl.constexpr,
    BLOCK_HEADS: tl.constexpr,
    BLOCK_HALF: tl.constexpr,
) -> None:
    heads, dims = tl.arange(0, BLOCK_HEADS)[:, None], tl.arange(0, BLOCK_HALF)[None, :]
    inside = (heads < COUNT) & (dims < HALF)
    at = base + heads * 2 * HALF + dims
    first, second = tl.load(at, inside, 0.0).to(tl.float32), tl.load(at + HALF, inside, 0.0).to(tl.float32)
    if norms is not None:
        scale = tl.rsqrt(tl.sum(first * first + second * second, 1) / (2 * HALF) + eps)[:, None]
        weight = norms + NORM_ROW * 2 * HALF + dims
        first *= scale * tl.load(weight, dims < HALF, 0.0).to(tl.float32)
        second *= scale * tl.load(weight + HALF, dims < HALF, 0.0).to(tl.float32)
    tl.store(at, (first * cos - second * sin).to(base.dtype.element_ty), inside)
    tl.store(at + HALF, (second * cos + first * sin).to(base.dtype.element_ty), inside)


@kernel()
def _rotary(
    qkv: tl.tensor,
    turns: tl.tensor,
    norms: tl.tensor,
    eps: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HALF: tl.constexpr,
    BLOCK_HEADS: tl.constexpr,
    BLOCK_KV_HEADS: tl.constexpr,
    BLOCK_HALF: tl.constexpr,
) -> None:
    row, dims = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK_HALF)[None, :]
    cos = tl.load(turns + row * 2 * HALF + dims, dims < HALF, 0.0)
    sin = tl.load(turns + row * 2 * HALF + HALF + dims, dims < HALF, 0.0)
    queries = qkv + row * (HEADS + 2 * KV_HEADS) * 2 * HALF
    _rotate_heads(queries, cos, sin, norms, eps, 0, HEADS, HALF, BLOCK_HEADS, BLOCK_HALF)
    _rotate_heads(queries + HEADS * 2 * HALF, cos, sin, norms, eps, 1, KV_HEADS, HALF, BLOCK_KV_HEADS, BLOCK_HALF)
