"""Prefix attention over the Triton kernel's tiles, with `softmax` or, in bfloat16 where it pays, `paired_softmax`."""

import math

from torch import Tensor

from .. import columns
from ..sequences import Sequences
from .compiler import Job, helper, kernel, take
from .lanes import LANES, SQUARE, load, splat, store, transpose
from .memory import Pointer, address, after, int64_at, read, scratch, write
from .paired_softmax import HAS_PAIRS, attend_in_pairs, pair_queries
from .softmax import KEYS, UNSEEN, Keys, Work, attend


def attention_numba(
    qkv: Tensor, sequences: Sequences, kv_heads: int, shared: Tensor | None = None, layer: int = 0, causal: bool = True
) -> Tensor:
    tokens, all_heads, dim = qkv.shape
    heads, tiles = all_heads - 2 * kv_heads, sequences.tiles
    out = qkv.new_empty(tokens, heads * dim)
    shape = len(tiles), sequences.tiling.rows, heads, kv_heads, dim
    paired = HAS_PAIRS and qkv.itemsize == 2 and dim % 2 == 0
    _attention(*map(address, (qkv, shared, tiles, out)), qkv.itemsize, *shape, layer, causal, paired)
    return out


@helper
def _sources(job: Job, tile: Pointer, kv_head: int, first_token: int, last_token: int) -> tuple[Keys, Keys, Keys]:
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
        Keys(job.shared, size, first_shared, 2 * to_value, to_value, shared, 0, 0, shared),
        Keys(prefix, prefix_size, stored * dim, dim, kept * to_value, kept, first_scale, kept * kv_heads, kept),
        Keys(job.qkv, size, start * step + (job.heads + kv_head) * dim, step, to_value, own, 0, 0, masked_from),
    )


@helper
def _run_lanes(job: Job, work: Work, tile: Pointer, kv_head: int, first_slot: int, slots: int) -> None:
    """A slot is one token with one of this KV head's query heads."""
    dim, width, heads, group = job.dim, work.width, job.heads, job.heads // job.kv_heads
    for lane in range(LANES):
        token, head = divmod(first_slot + min(lane, slots - 1), group)  # idle lanes repeat the last
        work.last_visible[lane] = token
        row = (tile[columns.START] + token) * (heads + 2 * job.kv_heads) + kv_head * group + head
        read(job.qkv, job.size, row * dim, dim, after(work.block, lane * width))
    transpose(work.block, LANES, width, work.queries)
    to_base_2 = splat(math.log2(math.e) / math.sqrt(dim))
    if job.paired:
        pair_queries(work)
    else:
        for index in range(width):
            store(work.queries, index, load(work.queries, index) * to_base_2)
    for index in range(width):
        store(work.mixed, index, splat(0))
    store(work.peak, 0, splat(UNSEEN))
    store(work.total, 0, splat(0))

    for keys in _sources(job, tile, kv_head, first_slot // group, (first_slot + slots - 1) // group):
        if job.paired:
            attend_in_pairs(work, keys, to_base_2)
        else:
            attend(work, keys)

    scale = splat(1) / load(work.total, 0)
    for index in range(width):
        store(work.mixed, index, load(work.mixed, index) * scale)
    transpose(work.mixed, width, LANES, work.block)
    for lane in range(slots):
        token, head = divmod(first_slot + lane, group)
        row = (tile[columns.START] + token) * heads + kv_head * group + head
        write(job.out, job.size, row * dim, dim, after(work.block, lane * width))


@kernel("qkv shared tiles out size count rows heads kv_heads dim layer causal paired")
def _attention(job: Job) -> None:
    width, group = -(-job.dim // SQUARE) * SQUARE, job.heads // job.kv_heads
    queries, mixed, block = scratch(width * LANES), scratch(width * LANES), scratch(KEYS * width)
    for index in range(KEYS * width):
        block[index] = 0
    scores = scratch(KEYS * LANES)
    work = Work(job.dim, width, queries, scratch(LANES), mixed, scratch(LANES), scratch(LANES), scores, block)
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
