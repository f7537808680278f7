"""`softmax.attend` on bfloat16, two to a float32's place, which AVX-512 BF16 multiplies and adds in one instruction.

Sums stay in float32. Queries, keys and values are exact; as on a GPU, the softmax's weights are rounded.
"""

import numpy as np
from llvmlite import binding, ir
from numba import config

from .compiler import declared, helper, instruction
from .lanes import INTEGERS, LANES, LANES_TYPE, VECTOR, Lanes, exp2, load, splat, store
from .memory import after, float32_at, int8_at, uint16_at
from .softmax import KEYS, Keys, Work, four_rows_by, mix_four, raise_peak

_REGISTER = 16  # floats


def _has_pairs() -> bool:
    """Only AMD's cores, the ones with SSE4a, run the instruction at the rate of a float32 multiply-add."""
    features = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return LANES > _REGISTER and {"+avx512bf16", "+sse4a"} <= set(features.split(","))


HAS_PAIRS = _has_pairs()


class _Bfloat(ir.Type):  # type: ignore[misc]
    def _to_string(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_Bfloat(), 2 * _REGISTER)


@instruction(LANES_TYPE(LANES_TYPE, LANES_TYPE, LANES_TYPE))
def _add_products(builder: ir.IRBuilder, sums: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    if not HAS_PAIRS:  # never run, but it must compile
        return sums
    floats = ir.VectorType(ir.FloatType(), _REGISTER)
    dot = declared(builder, "llvm.x86.avx512bf16.dpbf16ps.512", floats, floats, _PAIRS, _PAIRS)

    def lanes(first: ir.Value, second: ir.Value, start: int, count: int) -> ir.Value:
        return builder.shuffle_vector(
            first, second, ir.VectorType(ir.IntType(32), count)([*range(start, start + count)])
        )

    parts = []
    for start in range(0, LANES, _REGISTER):
        before, *operands = (lanes(vector, vector, start, _REGISTER) for vector in (sums, left, right))
        parts.append(builder.call(dot, [before, *(builder.bitcast(operand, _PAIRS) for operand in operands)]))
    halves = lanes(parts[0], parts[1], 0, LANES // 2), lanes(parts[2], parts[3], 0, LANES // 2)
    return lanes(*halves, 0, LANES)


@instruction(LANES_TYPE(LANES_TYPE, LANES_TYPE))
def _pair(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
    """Each rounded to the nearest bfloat16."""
    low, high = (builder.add(builder.bitcast(part, INTEGERS), INTEGERS([0x8000] * LANES)) for part in (first, second))
    low = builder.lshr(low, INTEGERS([16] * LANES))
    high = builder.and_(high, INTEGERS([-0x10000] * LANES))
    return builder.bitcast(builder.or_(low, high), VECTOR)


@helper
def pair_queries(work: Work) -> None:
    for index in range(work.dim // 2):
        store(work.queries, index, _pair(load(work.queries, 2 * index), load(work.queries, 2 * index + 1)))


_four_rows = four_rows_by(_add_products)


@helper
def _bits(integer: int) -> int:
    """Of an int8 as a bfloat16, which holds it exactly."""
    return np.uint32(np.float32(integer).view(np.uint32) >> 16)  # type: ignore[return-value]


@helper
def _joined(low: int, high: int) -> float:
    return np.uint32(low | high << 16).view(np.float32)  # type: ignore[return-value]


@helper
def _fill_keys(work: Work, keys: Keys, first: int, count: int) -> None:
    """[keys, dim / 2]: neighbouring channels are pairs."""
    for row in range(count):
        out = after(work.block, row * (work.dim // 2))
        start = keys.tensor + (keys.first + (first + row) * keys.step) * keys.itemsize
        if keys.scales:
            for index in range(work.dim // 2):
                out[index] = _joined(_bits(int8_at(start)[2 * index]), _bits(int8_at(start)[2 * index + 1]))
        else:
            for index in range(work.dim // 2):
                out[index] = float32_at(start)[index]


@helper
def _fill_values(work: Work, keys: Keys, first: int, count: int) -> None:
    """[keys / 2, width]: neighbouring keys are pairs. An odd last one stands in for its partner, whose weight is 0."""
    for row in range(0, count, 2):
        out = after(work.block, row // 2 * work.width)
        low = keys.tensor + (keys.first + (first + row) * keys.step + keys.to_value) * keys.itemsize
        high = low + (row + 1 < count) * keys.step * keys.itemsize
        if keys.scales:
            for index in range(work.dim):
                out[index] = _joined(_bits(int8_at(low)[index]), _bits(int8_at(high)[index]))
        else:
            for index in range(work.dim):
                out[index] = _joined(uint16_at(low)[index], uint16_at(high)[index])


@helper
def attend_in_pairs(work: Work, keys: Keys, to_base_2: Lanes) -> None:
    half, scores = work.dim // 2, work.scores
    for first in range(0, keys.rows, KEYS):
        count = min(KEYS, keys.rows - first)
        scales = after(float32_at(keys.scales), first)
        _fill_keys(work, keys, first, count)
        for row in range(0, count, 4):
            a, b, c, d = _four_rows(after(work.block, row * half), half, 1, work.queries, half)
            store(scores, row, a * to_base_2)
            store(scores, row + 1, b * to_base_2)
            store(scores, row + 2, c * to_base_2)
            store(scores, row + 3, d * to_base_2)
        if keys.scales:
            for row in range(count):
                store(scores, row, load(scores, row) * splat(scales[row]))

        peak, decay = raise_peak(work, keys, first, count)
        total = load(work.total, 0) * decay
        for row in range(0, count, 2):
            other = min(row + 1, count - 1)
            low = exp2(load(scores, row) - peak)
            high = exp2(load(scores, other) - peak) if other > row else splat(0)
            total = total + low + high
            if keys.scales:
                low = low * splat(scales[keys.to_value_scale + row])
                high = high * splat(scales[keys.to_value_scale + other])
            store(scores, row // 2, _pair(low, high))
        store(work.total, 0, total)

        _fill_values(work, keys, first, count)
        for row in range(0, work.dim, 4):
            mix_four(work, row, decay, _four_rows(after(work.block, row), 1, work.width, scores, (count + 1) // 2))
