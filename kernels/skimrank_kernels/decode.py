"""From 4-bit codes to the keys and values that attention reads: unpack, multiply by a basis, add a mean, rotate.

A token's byte j holds component j in its low half, and component j + components / 2 in its high half. A code c stands
for the odd integer 2c - 15. The basis is in int8, so every device sums the same integers.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from . import TRITON, Ops
from .cpu import onednn
from .language import constant, kernel, power_of_two, tl
from .linear import linear
from .rotary import rotary_torch
from .round_rows import ZERO_POINT, ScaledRows

TOP_LEVEL = 15

_TOP_LEVEL = constant(TOP_LEVEL)
_ROWS = 64
_STEP = 32  # bytes; the least depth of an int8 product on tensor cores


class Codebook(NamedTuple):
    basis: ScaledRows  # int8 [channels, components]; channels run as a mean's do
    means: Tensor  # [kinds of token, 2, layers, kv_heads, head_dim]: keys before their rotation, then values


# From codes [tokens, components / 2], whose rows may be strided, each token's kind, and its rotary cosines and sines.
# To [layers, 2, kv_heads, tokens, head_dim], in the means' dtype.
Decoding: TypeAlias = Callable[[Tensor, Tensor, Tensor], Tensor]


def decoding(book: Codebook, ops: Ops) -> Decoding:
    dtype = book.means.dtype
    if ops is TRITON and torch.cuda.get_device_capability(book.means.device) >= (8, 0):
        return partial(decode_triton, book)
    if book.means.is_cpu and onednn.has_int8_instructions() and onednn.int8_works(dtype):
        product = onednn.int8_linear(book.basis, dtype)
        return partial(_decode, lambda codes: product(2 * codes + (ZERO_POINT - TOP_LEVEL)), ops.rotary, book.means)
    plain = linear(book.basis.widened().to(dtype))
    return partial(_decode, lambda codes: plain(2 * codes.to(dtype) - TOP_LEVEL), ops.rotary, book.means)


def pack_codes(levels: Tensor) -> Tensor:
    """Each of [tokens, components] to the nearest odd integer in range. Returns uint8 [tokens, components / 2]."""
    low, high = (levels / 2 + (TOP_LEVEL + 1) / 2).floor().clamp(0, TOP_LEVEL).to(torch.uint8).chunk(2, dim=1)
    return low | high << 4


def decode_torch(book: Codebook, codes: Tensor, kinds: Tensor, turns: Tensor) -> Tensor:
    basis = book.basis.widened()
    return _decode(lambda own: (2 * own.float() - TOP_LEVEL) @ basis.T, rotary_torch, book.means, codes, kinds, turns)


def _decode(
    expand: Callable[[Tensor], Tensor],
    rotary: Callable[..., None],
    means: Tensor,
    codes: Tensor,
    kinds: Tensor,
    turns: Tensor,
) -> Tensor:
    states = means.index_select(0, kinds)
    states += expand(torch.cat([codes & 15, codes >> 4], dim=1)).view(states.shape)
    _, _, layers, kv_heads, _ = states.shape
    rotary(states.flatten(1, 3), turns, layers * kv_heads)
    return states.permute(2, 1, 3, 0, 4)


def decode_triton(book: Codebook, codes: Tensor, kinds: Tensor, turns: Tensor) -> Tensor:
    _, _, layers, kv_heads, head_dim = book.means.shape
    tokens, width = codes.shape
    out = book.means.new_empty(layers, 2, kv_heads, tokens, head_dim)
    _decode_head[(-(-tokens // _ROWS), 2 * layers * kv_heads)](
        codes,
        kinds,
        turns,
        *book.basis,
        book.means,
        out,
        tokens,
        STRIDE=codes.stride(0),
        WIDTH=width,
        LAYERS=layers,
        KV_HEADS=kv_heads,
        HALF=head_dim // 2,
        BLOCK_HALF=max(power_of_two(head_dim // 2), 16),
        ROWS=_ROWS,
        STEP=_STEP,
    )
    return out


@kernel()
def _add_products(
    sums: tl.tensor, low: tl.tensor, high: tl.tensor, basis: tl.tensor, inside: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    sums = tl.dot(low, tl.load(basis, inside, 0), sums, out_dtype=tl.int32)
    return tl.dot(high, tl.load(basis + WIDTH, inside, 0), sums, out_dtype=tl.int32)


@kernel("tokens")
def _decode_head(
    codes: tl.tensor,
    kinds: tl.tensor,
    turns: tl.tensor,
    basis: tl.tensor,
    scales: tl.tensor,
    means: tl.tensor,
    out: tl.tensor,
    tokens: tl.tensor,
    STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    LAYERS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HALF: tl.constexpr,
    BLOCK_HALF: tl.constexpr,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """One program makes one head of some tokens, as the two halves that rotate into each other."""
    HEADS: tl.constexpr = LAYERS * KV_HEADS
    head = tl.program_id(1)
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    dims = tl.arange(0, BLOCK_HALF)
    inner = tl.arange(0, STEP)
    # Past an edge the last row and channel are read again, so that the loop needs no mask for them.
    read = tl.minimum(rows, tokens - 1).to(tl.int64)[:, None]
    pairs = tl.minimum(dims, HALF - 1)[None, :]
    channels = head * 2 * HALF + pairs
    first_sums = tl.zeros([ROWS, BLOCK_HALF], tl.int32)
    second_sums = tl.zeros([ROWS, BLOCK_HALF], tl.int32)
    for start in range(0, WIDTH, STEP):
        inside = inner < WIDTH - start
        both = tl.load(codes + read * STRIDE + start + inner[None, :], inside[None, :], 0).to(tl.int32)
        low = ((both & 15) * 2 - _TOP_LEVEL).to(tl.int8)
        high = ((both >> 4) * 2 - _TOP_LEVEL).to(tl.int8)
        block = basis + channels * 2 * WIDTH + start + inner[:, None]
        first_sums = _add_products(first_sums, low, high, block, inside[:, None], WIDTH)
        second_sums = _add_products(second_sums, low, high, block + HALF * 2 * WIDTH, inside[:, None], WIDTH)

    mean = means + tl.load(kinds + read) * (2 * HEADS * 2 * HALF) + channels
    first = first_sums.to(tl.float32) * tl.load(scales + channels) + tl.load(mean).to(tl.float32)
    second = second_sums.to(tl.float32) * tl.load(scales + channels + HALF) + tl.load(mean + HALF).to(tl.float32)
    is_key = head < HEADS
    cos = tl.where(is_key, tl.load(turns + read * 2 * HALF + pairs), 1.0)
    sin = tl.where(is_key, tl.load(turns + read * 2 * HALF + HALF + pairs), 0.0)
    vector = (head % HEADS // KV_HEADS * 2 + head // HEADS) * KV_HEADS + head % KV_HEADS
    at = out + (vector.to(tl.int64) * tokens + read) * 2 * HALF + dims[None, :]
    live = (rows < tokens)[:, None] & (dims < HALF)[None, :]
    tl.store(at, (first * cos - second * sin).to(out.dtype.element_ty), live)
    tl.store(at + HALF, (second * cos + first * sin).to(out.dtype.element_ty), live)
