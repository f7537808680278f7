"""Prefix attention over the Triton kernel's tiles. Each lane is one query, so the softmax needs no sum across lanes."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..sequences import TILE_COLUMNS, Sequences
from .compiler import Job, helper, kernel, take
from .lanes import LANES, Lanes, exp2, load, splat, store, where_less
from .memory import Pointer, address, after, float32_at, int64_at, read, scratch, write

_KEYS = 64  # in a block
_UNSEEN = -1e30


def attention_numba(
    qkv: Tensor, sequences: Sequences, kv_heads: int, shared: Tensor | None = None, layer: int = 0, causal: bool = True
) -> Tensor:
    tokens, all_heads, dim = qkv.shape
    heads, tiles = all_heads - 2 * kv_heads, sequences.tiles
    out = qkv.new_empty(tokens, heads * dim)
    shape = len(tiles), sequences.tiling.rows, heads, kv_heads, dim
    _attention(*map(address, (qkv, shared, tiles, out)), qkv.itemsize, *shape, layer, causal)
    return out


class _Keys(NamedTuple):
    """One head's keys, in a tensor that also holds their values. Offsets count elements."""

    tensor: int
    itemsize: int
    first: int
    step: int
    to_value: int
    rows: int
    scales: int  # of int8 keys, or 0
    to_value_scale: int
    masked_from: int  # some query may not see the keys from this one on


class _Work(NamedTuple):
    """One thread's scratch."""

    dim: int
    queries: Pointer  # [dim, LANES]
    last_visible: Pointer  # [LANES]
    mixed: Pointer  # [dim, LANES]
    peak: Pointer  # [LANES]
    total: Pointer  # [LANES]
    scores: Pointer  # [_KEYS, LANES]
    block: Pointer  # [_KEYS, dim]: keys, and then values


@helper
def _four_rows(
    left: Pointer, row_step: int, step: int, right: Pointer, depth: int
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """left[4, depth] @ right[depth, LANES], in registers."""
    a = b = c = d = splat(0)
    for index in range(depth):
        lanes, column = load(right, index), after(left, index * step)
        a = a + splat(column[0]) * lanes
        b = b + splat(column[row_step]) * lanes
        c = c + splat(column[2 * row_step]) * lanes
        d = d + splat(column[3 * row_step]) * lanes
    return a, b, c, d


@helper
def _fill_block(work: _Work, keys: _Keys, first: int, count: int, values: bool) -> None:
    for row in range(count):
        out = after(work.block, row * work.dim)
        read(keys.tensor, keys.itemsize, keys.first + (first + row) * keys.step + values * keys.to_value, work.dim, out)
        if keys.scales:
            scale = float32_at(keys.scales)[first + row + values * keys.to_value_scale]
            for index in range(work.dim):
                out[index] *= scale


@helper
def _attend(work: _Work, keys: _Keys) -> None:
    """Online softmax in base 2. Products run in fours; what they compute past `count` or `dim` is never read."""
    dim, scores, mixed = work.dim, work.scores, work.mixed
    for first in range(0, keys.rows, _KEYS):
        count = min(_KEYS, keys.rows - first)
        _fill_block(work, keys, first, count, False)
        for row in range(0, count, 4):
            a, b, c, d = _four_rows(after(work.block, row * dim), dim, 1, work.queries, dim)
            store(scores, row, a)
            store(scores, row + 1, b)
            store(scores, row + 2, c)
            store(scores, row + 3, d)
        for row in range(max(keys.masked_from - first, 0), count):
            hidden = where_less(load(work.last_visible, 0), splat(first + row), splat(_UNSEEN), load(scores, row))
            store(scores, row, hidden)

        peak = load(work.peak, 0)
        for row in range(count):
            peak = where_less(peak, load(scores, row), load(scores, row), peak)
        decay = exp2(load(work.peak, 0) - peak)
        total = load(work.total, 0) * decay
        for row in range(count):
            weights = exp2(load(scores, row) - peak)
            store(scores, row, weights)
            total = total + weights
        store(work.peak, 0, peak)
        store(work.total, 0, total)

        _fill_block(work, keys, first, count, True)
        for row in range(0, dim, 4):
            a, b, c, d = _four_rows(after(work.block, row), 1, dim, scores, count)
            store(mixed, row, load(mixed, row) * decay + a)
            store(mixed, row + 1, load(mixed, row + 1) * decay + b)
            store(mixed, row + 2, load(mixed, row + 2) * decay + c)
            store(mixed, row + 3, load(mixed, row + 3) * decay + d)


@helper
def _run_lanes(job: Job, work: _Work, tile: Pointer, kv_head: int, first_slot: int, slots: int) -> None:
    """A slot is one token with one of this KV head's query heads."""
    dim, size, heads, kv_heads, row = job.dim, job.size, job.heads, job.kv_heads, work.block
    group, to_value, step = heads // kv_heads, kv_heads * dim, (heads + 2 * kv_heads) * dim
    start, length, shared_start, shared_length, kept = tile[0], tile[1], tile[2], tile[3], tile[6]
    for index in range(dim):
        store(work.queries, index, splat(0))
        store(work.mixed, index, splat(0))
    store(work.peak, 0, splat(_UNSEEN))
    store(work.total, 0, splat(0))
    scale = np.float32(math.log2(math.e) / math.sqrt(dim))
    for lane in range(slots):
        token, head = divmod(first_slot + lane, group)
        work.last_visible[lane] = token
        read(job.qkv, size, (start + token) * step + (kv_head * group + head) * dim, dim, row)
        for index in range(dim):
            work.queries[index * LANES + lane] = row[index] * scale

    own = (first_slot + slots - 1) // group + 1 if job.causal else length
    masked_from = first_slot // group + 1 if job.causal else length
    shared, stored = shared_length if job.shared else 0, (job.layer * 2 * kv_heads + kv_head) * kept
    for keys in (
        _Keys(
            job.shared, size, shared_start * 2 * to_value + kv_head * dim, 2 * to_value, to_value, shared, 0, 0, shared
        ),
        _Keys(tile[4], 1, stored * dim, dim, kept * to_value, kept, tile[5] + 4 * stored, kept * kv_heads, kept),
        _Keys(job.qkv, size, start * step + (heads + kv_head) * dim, step, to_value, own, 0, 0, masked_from),
    ):
        _attend(work, keys)

    for lane in range(slots):
        token, head = divmod(first_slot + lane, group)
        scale = np.float32(1) / work.total[lane]
        for index in range(dim):
            row[index] = work.mixed[index * LANES + lane] * scale
        write(job.out, size, ((start + token) * heads + kv_head * group + head) * dim, dim, row)


@kernel(
    **dict.fromkeys(["qkv", "shared", "tiles", "out", "size", "count", "rows", "heads", "kv_heads", "dim"], int),
    layer=int,
    causal=int,
)
def _attention(job: Job) -> None:
    dim, group = job.dim, job.heads // job.kv_heads
    block = scratch(_KEYS * dim + 4)
    for index in range(_KEYS * dim + 4):
        block[index] = 0
    queries, mixed, scores = scratch(dim * LANES), scratch((dim + 4) * LANES), scratch(_KEYS * LANES)
    work = _Work(dim, queries, scratch(LANES), mixed, scratch(LANES), scratch(LANES), scores, block)
    program = take(job)
    while program < job.count * job.kv_heads:
        # One head's tiles in a row, so that its keys stay in the cache.
        kv_head, number = divmod(program, job.count)
        tile = int64_at(job.tiles + 8 * TILE_COLUMNS * number)
        end = min(tile[7] + job.rows // group, tile[1]) * group
        for slot in range(tile[7] * group, end, LANES):
            _run_lanes(job, work, tile, kv_head, slot, min(LANES, end - slot))
        program = take(job)
