"""Prefix attention over the Triton kernel's tiles. Each lane is one query, so the softmax needs no sum across lanes."""

import math
from typing import NamedTuple

from torch import Tensor

from .. import columns
from ..sequences import Sequences
from .compiler import Job, helper, kernel, take
from .lanes import LANES, SQUARE, Lanes, exp2, load, splat, store, transpose, where_less
from .memory import Pointer, address, after, float32_at, int64_at, read, scratch, write

_KEYS = 64  # in a block, which also has to hold a row for each lane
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
    width: int  # `dim`, rounded up for `transpose`
    queries: Pointer  # [width, LANES]
    last_visible: Pointer  # [LANES]
    mixed: Pointer  # [width, LANES]
    peak: Pointer  # [LANES]
    total: Pointer  # [LANES]
    scores: Pointer  # [_KEYS, LANES]
    block: Pointer  # [_KEYS, width]: queries, keys, values and results in turn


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
        out = after(work.block, row * work.width)
        read(keys.tensor, keys.itemsize, keys.first + (first + row) * keys.step + values * keys.to_value, work.dim, out)
        if keys.scales:
            scale = float32_at(keys.scales)[first + row + values * keys.to_value_scale]
            for index in range(work.dim):
                out[index] *= scale


@helper
def _attend(work: _Work, keys: _Keys) -> None:
    """Online softmax in base 2. Products run in fours; what they compute past `count` or `dim` is never read."""
    dim, width, scores, mixed = work.dim, work.width, work.scores, work.mixed
    for first in range(0, keys.rows, _KEYS):
        count = min(_KEYS, keys.rows - first)
        _fill_block(work, keys, first, count, False)
        for row in range(0, count, 4):
            a, b, c, d = _four_rows(after(work.block, row * width), width, 1, work.queries, dim)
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
            a, b, c, d = _four_rows(after(work.block, row), 1, width, scores, count)
            store(mixed, row, load(mixed, row) * decay + a)
            store(mixed, row + 1, load(mixed, row + 1) * decay + b)
            store(mixed, row + 2, load(mixed, row + 2) * decay + c)
            store(mixed, row + 3, load(mixed, row + 3) * decay + d)


@helper
def _sources(job: Job, tile: Pointer, kv_head: int, first_token: int, last_token: int) -> tuple[_Keys, _Keys, _Keys]:
    """The shared keys, the stored prefix, and the sequence itself as far as these tokens see."""
    dim, size, kv_heads = job.dim, job.size, job.kv_heads
    start, length, kept = tile[columns.START], tile[columns.LENGTH], tile[columns.PREFIX_LENGTH]
    shared = tile[columns.SHARED_LENGTH] if job.shared else 0
    to_value, step = kv_heads * dim, (job.heads + 2 * kv_heads) * dim
    own, masked_from = (last_token + 1, first_token + 1) if job.causal else (length, length)
    stored = (job.layer * 2 * kv_heads + kv_head) * kept
    first_shared = tile[columns.SHARED_START] * 2 * to_value + kv_head * dim
    prefix, scales = tile[columns.PREFIX_VALUES], tile[columns.PREFIX_SCALES]
    prefix_size = 1 if scales else size
    first_scale = scales + 4 * stored if scales else 0
    return (
        _Keys(job.shared, size, first_shared, 2 * to_value, to_value, shared, 0, 0, shared),
        _Keys(prefix, prefix_size, stored * dim, dim, kept * to_value, kept, first_scale, kept * kv_heads, kept),
        _Keys(job.qkv, size, start * step + (job.heads + kv_head) * dim, step, to_value, own, 0, 0, masked_from),
    )


@helper
def _run_lanes(job: Job, work: _Work, tile: Pointer, kv_head: int, first_slot: int, slots: int) -> None:
    """A slot is one token with one of this KV head's query heads."""
    dim, width, heads, group = job.dim, work.width, job.heads, job.heads // job.kv_heads
    for lane in range(LANES):
        token, head = divmod(first_slot + min(lane, slots - 1), group)  # idle lanes repeat the last
        work.last_visible[lane] = token
        row = (tile[columns.START] + token) * (heads + 2 * job.kv_heads) + kv_head * group + head
        read(job.qkv, job.size, row * dim, dim, after(work.block, lane * width))
    transpose(work.block, LANES, width, work.queries)
    for index in range(width):
        store(work.queries, index, load(work.queries, index) * splat(math.log2(math.e) / math.sqrt(dim)))
        store(work.mixed, index, splat(0))
    store(work.peak, 0, splat(_UNSEEN))
    store(work.total, 0, splat(0))

    for keys in _sources(job, tile, kv_head, first_slot // group, (first_slot + slots - 1) // group):
        _attend(work, keys)

    scale = splat(1) / load(work.total, 0)
    for index in range(width):
        store(work.mixed, index, load(work.mixed, index) * scale)
    transpose(work.mixed, width, LANES, work.block)
    for lane in range(slots):
        token, head = divmod(first_slot + lane, group)
        row = (tile[columns.START] + token) * heads + kv_head * group + head
        write(job.out, job.size, row * dim, dim, after(work.block, lane * width))


@kernel("qkv shared tiles out size count rows heads kv_heads dim layer causal")
def _attention(job: Job) -> None:
    width, group = -(-job.dim // SQUARE) * SQUARE, job.heads // job.kv_heads
    queries, mixed, block = scratch(width * LANES), scratch(width * LANES), scratch(_KEYS * width)
    for index in range(_KEYS * width):
        block[index] = 0
    scores = scratch(_KEYS * LANES)
    work = _Work(job.dim, width, queries, scratch(LANES), mixed, scratch(LANES), scratch(LANES), scores, block)
    program = take(job)
    while program < job.count * job.kv_heads:
        # One head's tiles in a row, so that its keys stay in the cache.
        kv_head, number = divmod(program, job.count)
        tile = int64_at(job.tiles + 8 * columns.COUNT * number)
        first = tile[columns.FIRST_TOKEN]
        end = min(first + job.rows // group, tile[columns.LENGTH]) * group
        for slot in range(first * group, end, LANES):
            _run_lanes(job, work, tile, kv_head, slot, min(LANES, end - slot))
        program = take(job)
