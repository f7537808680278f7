"""Attention's online softmax in base 2, a block of keys at a time. Each lane is one query, so no sum crosses lanes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .compiler import helper
from .lanes import Lanes, exp2, load, splat, store, where_less
from .memory import Pointer, after, float32_at, read

KEYS = 64  # in a block, which also has to hold a row for each lane
UNSEEN = -1e30


class Keys(NamedTuple):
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


class Work(NamedTuple):
    """One thread's scratch."""

    dim: int
    width: int  # `dim`, rounded up for `transpose`
    queries: Pointer  # [width, LANES]
    last_visible: Pointer  # [LANES]
    mixed: Pointer  # [width, LANES]
    peak: Pointer  # [LANES]
    total: Pointer  # [LANES]
    scores: Pointer  # [KEYS, LANES]
    block: Pointer  # [KEYS, width]: queries, keys, values and results in turn


@helper
def raise_peak(work: Work, keys: Keys, first: int, count: int) -> tuple[Lanes, Lanes]:
    """Masks the block's scores. Returns the new peak, and the factor that brings earlier sums to it."""
    scores = work.scores
    for row in range(max(keys.masked_from - first, 0), count):
        hidden = where_less(load(work.last_visible, 0), splat(first + row), splat(UNSEEN), load(scores, row))
        store(scores, row, hidden)
    before = peak = load(work.peak, 0)
    for row in range(count):
        peak = where_less(peak, load(scores, row), load(scores, row), peak)
    store(work.peak, 0, peak)
    return peak, exp2(before - peak)


@helper
def mix_four(work: Work, row: int, decay: Lanes, sums: tuple[Lanes, Lanes, Lanes, Lanes]) -> None:
    mixed = work.mixed
    a, b, c, d = sums
    store(mixed, row, load(mixed, row) * decay + a)
    store(mixed, row + 1, load(mixed, row + 1) * decay + b)
    store(mixed, row + 2, load(mixed, row + 2) * decay + c)
    store(mixed, row + 3, load(mixed, row + 3) * decay + d)


def four_rows_by(add_products: Callable[[Lanes, Lanes, Lanes], Lanes]) -> Any:
    @helper
    def four_rows(
        left: Pointer, row_step: int, step: int, right: Pointer, depth: int
    ) -> tuple[Lanes, Lanes, Lanes, Lanes]:
        """left[4, depth] @ right[depth, LANES], in registers."""
        a = b = c = d = splat(0)
        for index in range(depth):
            lanes, column = load(right, index), after(left, index * step)
            a = add_products(a, splat(column[0]), lanes)
            b = add_products(b, splat(column[row_step]), lanes)
            c = add_products(c, splat(column[2 * row_step]), lanes)
            d = add_products(d, splat(column[3 * row_step]), lanes)
        return a, b, c, d

    return four_rows


@helper
def _add_products(sums: Lanes, left: Lanes, right: Lanes) -> Lanes:
    return sums + left * right


_four_rows = four_rows_by(_add_products)


@helper
def _fill_block(work: Work, keys: Keys, first: int, count: int, values: bool) -> None:
    for row in range(count):
        out = after(work.block, row * work.width)
        read(keys.tensor, keys.itemsize, keys.first + (first + row) * keys.step + values * keys.to_value, work.dim, out)
        if keys.scales:
            scale = float32_at(keys.scales)[first + row + values * keys.to_value_scale]
            for index in range(work.dim):
                out[index] *= scale


@helper
def attend(work: Work, keys: Keys) -> None:
    """In float32. Products run in fours; what they compute past `count` or `dim` is never read."""
    dim, width, scores = work.dim, work.width, work.scores
    for first in range(0, keys.rows, KEYS):
        count = min(KEYS, keys.rows - first)
        _fill_block(work, keys, first, count, False)
        for row in range(0, count, 4):
            a, b, c, d = _four_rows(after(work.block, row * width), width, 1, work.queries, dim)
            store(scores, row, a)
            store(scores, row + 1, b)
            store(scores, row + 2, c)
            store(scores, row + 3, d)

        peak, decay = raise_peak(work, keys, first, count)
        total = load(work.total, 0) * decay
        for row in range(count):
            weights = exp2(load(scores, row) - peak)
            store(scores, row, weights)
            total = total + weights
        store(work.total, 0, total)

        _fill_block(work, keys, first, count, True)
        for row in range(0, dim, 4):
            mix_four(work, row, decay, _four_rows(after(work.block, row), 1, width, scores, count))
