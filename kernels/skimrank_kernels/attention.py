"""Prefix attention over a packed batch: shared keys, then a stored prefix, then the sequence itself."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from . import columns
from .language import constant, kernel, power_of_two, tl
from .sequences import Sequences

_START = constant(columns.START)
_LENGTH = constant(columns.LENGTH)
_SHARED_START = constant(columns.SHARED_START)
_SHARED_LENGTH = constant(columns.SHARED_LENGTH)
_PREFIX_VALUES = constant(columns.PREFIX_VALUES)
_PREFIX_SCALES = constant(columns.PREFIX_SCALES)
_PREFIX_LENGTH = constant(columns.PREFIX_LENGTH)
_FIRST_TOKEN = constant(columns.FIRST_TOKEN)
_COLUMNS = constant(columns.COUNT)


def attention_torch(
    qkv: Tensor, sequences: Sequences, kv_heads: int, shared: Tensor | None = None, layer: int = 0, causal: bool = True
) -> Tensor:
    """qkv: [tokens, heads + 2 * kv_heads, head_dim]; shared: [rows, 2 * kv_heads, head_dim], this layer's.

    `layer` picks the layer of the stored prefixes. Returns [tokens, heads * head_dim].
    """
    heads = qkv.shape[1] - 2 * kv_heads
    out = qkv.new_zeros(len(qkv), heads, qkv.shape[2])
    by_head = qkv.float().transpose(0, 1) if qkv.is_cpu else qkv.transpose(0, 1)
    for index, (start, length, shared_start, shared_length) in enumerate(sequences.spans.tolist()):
        queries, own = by_head[:, start : start + length].split([heads, 2 * kv_heads])
        visible = []
        if shared is not None and shared_length:
            visible.append(shared[shared_start : shared_start + shared_length].transpose(0, 1).to(own.dtype))
        if sequences.prefixes and (prefix := sequences.prefixes[index]):
            visible.append(prefix.states(layer).to(own.dtype))
        keys, values = torch.cat([*visible, own], dim=1).chunk(2)
        out[start : start + length] = _attend(queries, keys, values, causal).transpose(0, 1)
    return out.flatten(1)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, causal: bool) -> Tensor:
    """All are [heads, tokens, head_dim]; the queries line up with the last keys."""
    length, before = queries.shape[1], keys.shape[1] - queries.shape[1]
    mask = None
    if causal and length > 4 * before:
        # Idle queries cost less than a mask, with which SDPA cannot skip the blocks above the diagonal.
        queries = F.pad(queries, (0, 0, before, 0))
    elif causal:
        mask = queries.new_full((length, before + length), -math.inf).triu_(before + 1)
    mixed = F.scaled_dot_product_attention(
        queries[None], keys[None], values[None], mask, is_causal=causal and mask is None, enable_gqa=True
    )
    return mixed[0, :, -length:]


def attention_triton(
    qkv: Tensor, sequences: Sequences, kv_heads: int, shared: Tensor | None = None, layer: int = 0, causal: bool = True
) -> Tensor:
    tokens, all_heads, head_dim = qkv.shape
    heads, tiling = all_heads - 2 * kv_heads, sequences.tiling
    out = qkv.new_empty(tokens, heads * head_dim)
    _attention[(len(sequences.tiles) * kv_heads,)](
        qkv,
        shared,
        sequences.tiles,
        out,
        layer,
        SCALE=math.log2(math.e) / math.sqrt(head_dim),
        HEADS=heads,
        KV_HEADS=kv_heads,
        DIM=head_dim,
        STORED=sequences.prefixes is not None,
        QUANTISED=sequences.quantised,
        CAUSAL=causal,
        ROWS=tiling.rows,
        KEYS=tiling.keys,
        BLOCK_DIM=max(power_of_two(head_dim), 16),
        num_warps=tiling.warps,
        num_stages=tiling.stages,
    )
    return out


@kernel()
def _softmax_step(
    scores: tl.tensor, visible: tl.tensor, peak: tl.tensor, total: tl.tensor, mixed: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Online softmax in base 2. Returns this block's weights, and the running state rescaled to the new peak."""
    scores = tl.where(visible, scores, -1e30)
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
    return weights, new_peak, total * decay + tl.sum(weights, 1), mixed * decay[:, None]


@kernel()
def _attend_rows(
    queries: tl.tensor,
    first_key: tl.tensor,
    to_value: tl.tensor,
    count: tl.tensor,
    last_visible: tl.tensor,
    state: tl.tuple,
    STRIDE: tl.constexpr,
    SCALE: tl.constexpr,
    DIM: tl.constexpr,
    KEYS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Attend to `count` unquantised rows; each query sees them up to its `last_visible`."""
    peak, total, mixed = state
    dims = tl.arange(0, queries.shape[1])[None, :]
    for block in range(0, count, KEYS):
        rows = block + tl.arange(0, KEYS)
        inside = (rows < count)[:, None] & (dims < DIM)
        at = first_key + rows[:, None] * STRIDE + dims
        keys = tl.load(at, inside, 0.0)
        values = tl.load(at + to_value, inside, 0.0)
        scores = tl.dot(queries, tl.trans(keys), input_precision="ieee") * SCALE
        weights, peak, total, mixed = _softmax_step(scores, rows[None, :] <= last_visible, peak, total, mixed)
        mixed = tl.dot(weights.to(values.dtype), values, mixed, input_precision="ieee")
    return peak, total, mixed


@kernel()
def _attend_int8_rows(
    queries: tl.tensor,
    first_key: tl.tensor,
    first_scale: tl.tensor,
    rows_to_value: tl.tensor,
    count: tl.tensor,
    state: tl.tuple,
    SCALE: tl.constexpr,
    DIM: tl.constexpr,
    KEYS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    peak, total, mixed = state
    dims = tl.arange(0, queries.shape[1])[None, :]
    for block in range(0, count, KEYS):
        rows = block + tl.arange(0, KEYS)
        inside = (rows < count)[:, None] & (dims < DIM)
        at = first_key + rows[:, None] * DIM + dims
        keys = tl.load(at, inside, 0).to(queries.dtype)
        values = tl.load(at + rows_to_value * DIM, inside, 0).to(queries.dtype)
        # A scale is constant along head_dim, so it applies to the scores and weights, not to the whole block.
        key_scales = tl.load(first_scale + rows, rows < count, 0.0) * SCALE
        value_scales = tl.load(first_scale + rows_to_value + rows, rows < count, 0.0)
        scores = tl.dot(queries, tl.trans(keys), input_precision="ieee") * key_scales[None, :]
        weights, peak, total, mixed = _softmax_step(scores, (rows < count)[None, :], peak, total, mixed)
        mixed = tl.dot((weights * value_scales[None, :]).to(values.dtype), values, mixed, input_precision="ieee")
    return peak, total, mixed


@kernel("layer")
def _attention(
    qkv: tl.tensor,
    shared: tl.tensor,
    tiles: tl.tensor,
    out: tl.tensor,
    layer: tl.tensor,
    SCALE: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    STORED: tl.constexpr,
    QUANTISED: tl.constexpr,
    CAUSAL: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
) -> None:
    """One program takes a few tokens with every query head of one KV head, so that it reads those keys once."""
    GROUP: tl.constexpr = HEADS // KV_HEADS
    TOKENS: tl.constexpr = ROWS // GROUP
    STRIDE: tl.constexpr = (HEADS + 2 * KV_HEADS) * DIM
    TO_VALUE: tl.constexpr = KV_HEADS * DIM
    kv_head = tl.program_id(0) % KV_HEADS
    tile = tiles + tl.program_id(0) // KV_HEADS * _COLUMNS
    length = tl.load(tile + _LENGTH).to(tl.int32)
    if length == 0:  # most tiles of a CUDA graph are padding
        return
    start = tl.load(tile + _START)
    first = tl.load(tile + _FIRST_TOKEN).to(tl.int32)

    slots = tl.arange(0, ROWS)[:, None]
    dims = tl.arange(0, BLOCK_DIM)[None, :]
    tokens = first + slots // GROUP
    heads = kv_head * GROUP + slots % GROUP
    live = (slots < TOKENS * GROUP) & (tokens < length) & (dims < DIM)
    queries = tl.load(qkv + (start + tokens) * STRIDE + heads * DIM + dims, live, 0.0)
    # The softmax's peak and total so far, and the values mixed so far.
    state = tl.full([ROWS], -1e30, tl.float32), tl.zeros([ROWS], tl.float32), tl.zeros([ROWS, BLOCK_DIM], tl.float32)

    if shared is not None:
        count = tl.load(tile + _SHARED_LENGTH).to(tl.int32)
        first_key = shared + tl.load(tile + _SHARED_START) * 2 * TO_VALUE + kv_head * DIM
        state = _attend_rows(queries, first_key, TO_VALUE, count, count - 1, state, 2 * TO_VALUE, SCALE, DIM, KEYS)

    if STORED:
        kept = tl.load(tile + _PREFIX_LENGTH).to(tl.int32)
        key_row = (layer * 2 * KV_HEADS + kv_head).to(tl.int64) * kept
        pointer = tl.load(tile + _PREFIX_VALUES).to(tl.pointer_type(tl.int8 if QUANTISED else queries.dtype))
        # Without the alignment hint the loads are an element at a time.
        stored = tl.multiple_of(pointer, 16) + key_row * DIM
        if QUANTISED:
            scales = tl.load(tile + _PREFIX_SCALES).to(tl.pointer_type(tl.float32)) + key_row
            state = _attend_int8_rows(queries, stored, scales, kept * KV_HEADS, kept, state, SCALE, DIM, KEYS)
        else:
            state = _attend_rows(queries, stored, kept * TO_VALUE, kept, kept - 1, state, DIM, SCALE, DIM, KEYS)

    first_own = qkv + start * STRIDE + (HEADS + kv_head) * DIM
    if CAUSAL:
        own = tl.minimum(length, first + TOKENS)
        last_visible = tokens
    else:
        own = length
        last_visible = length - 1
    _, total, mixed = _attend_rows(queries, first_own, TO_VALUE, own, last_visible, state, STRIDE, SCALE, DIM, KEYS)
    mixed /= total[:, None]
    tl.store(out + (start + tokens) * HEADS * DIM + heads * DIM + dims, mixed.to(out.dtype.element_ty), live)
