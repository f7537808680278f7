"""`round_rows` into int8, and `rescale`, each in one pass over its rows."""

import math
from functools import partial

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from torch import Tensor

from ..round_rows import (
    FP8,
    GELU_CUBIC,
    GELU_LINEAR,
    LEAST_PEAK,
    TURN,
    ZERO_POINT,
    Rounding,
    ScaledRows,
    Step,
    round_rows_torch,
)
from .compiler import Job, declared, helper, instruction, kernel, take
from .lanes import LANES, Lanes, exp2, load, splat, store, where_less
from .memory import FLOATS, Pointer, address, float32_at, int8_at, read, scratch, write
from .norms import ROWS, add_row, normalise

_BLOCK = ir.VectorType(ir.FloatType(), TURN)
_INTEGERS = ir.VectorType(ir.IntType(32), TURN)


def round_rows_numba(x: Tensor | ScaledRows, rounding: Rounding, delta: Tensor | None = None) -> ScaledRows:
    if rounding.dtype == FP8:
        return round_rows_torch(x, rounding, delta)
    values, scales = x if isinstance(x, ScaledRows) else (x, None)
    out = rounding.empty_rows(len(values))
    addresses = map(address, (values, scales, delta, rounding.bias, rounding.gains, *out))
    sizes = values.itemsize, 0 if delta is None else delta.itemsize
    zero = 0 if rounding.dtype.is_signed else ZERO_POINT
    _round_rows(*addresses, *sizes, len(values), len(rounding.gains), rounding.step, zero, rounding.eps)
    return out


def rescale_numba(x: ScaledRows, bias: Tensor | None) -> Tensor:
    _rescale(*map(address, (*x, bias)), x.values.itemsize, *x.values.shape)
    return x.values


@instruction(types.float32(FLOATS, types.intp))
def _turn(builder: ir.IRBuilder, row: ir.Value, blocks: ir.Value) -> ir.Value:
    """Turns the row's blocks in place, leaving them sqrt(TURN) times too long. Returns the largest magnitude.

    Magnitudes are compared as integers, among which NaN is the largest.
    """
    multiply_add = declared(builder, f"llvm.fmuladd.v{TURN}f32", _BLOCK, _BLOCK, _BLOCK, _BLOCK)
    peaks = cgutils.alloca_once_value(builder, _INTEGERS(None))
    with cgutils.for_range(builder, blocks) as loop:
        at = builder.gep(builder.bitcast(row, _BLOCK.as_pointer()), [loop.index])
        block = builder.load(at, align=4)
        for span in (1 << stage for stage in range(TURN.bit_length() - 1)):
            partners = builder.shuffle_vector(block, block, _INTEGERS([lane ^ span for lane in range(TURN)]))
            signs = _BLOCK([-1.0 if lane & span else 1.0 for lane in range(TURN)])
            block = builder.call(multiply_add, [block, signs, partners])
        builder.store(block, at, align=4)
        magnitudes = builder.and_(builder.bitcast(block, _INTEGERS), _INTEGERS([2**31 - 1] * TURN))
        before = builder.load(peaks)
        builder.store(builder.select(builder.icmp_signed(">", magnitudes, before), magnitudes, before), peaks)
    largest = declared(builder, f"llvm.vector.reduce.smax.v{TURN}i32", ir.IntType(32), _INTEGERS)
    return builder.bitcast(builder.call(largest, [builder.load(peaks)]), ir.FloatType())


@helper
def _store_bytes(row: Pointer, count: int, factor: float, zero: int, out: int) -> None:
    """Adding 1.5 * 2**23 rounds to a whole number, which the sum's low byte then holds."""
    rounder = np.float32(1.5 * 2**23 + zero)
    for index in range(count):
        int8_at(out)[index] = np.float32(row[index] * factor + rounder).view(np.int32)


@helper
def _times_sigmoid(values: Lanes, of: Lanes) -> Lanes:
    powers = of * splat(-math.log2(math.e))
    return values / (splat(1) + exp2(where_less(splat(80), powers, splat(80), powers)))


@partial(helper, reorder_sums=True)
def _centre(row: Pointer, width: int) -> None:
    total = np.float32(0)
    for index in range(width):
        total += row[index]
    mean = np.float32(total / width)
    for index in range(width):
        row[index] -= mean


@helper
def _step(job: Job, number: int, row: Pointer, other: Pointer, gains: Pointer, bias: Pointer, vectors: int) -> None:
    """Fills `row`. Its padding stays zero, since that of the gains is."""
    width = job.width
    scale = splat(float32_at(job.x_scales)[number] if job.x_scales else np.float32(1))
    if job.step == Step.SWIGLU:
        read(job.x, job.x_size, 2 * number * width, width, row)
        read(job.x, job.x_size, (2 * number + 1) * width, width, other)
        for index in range(vectors):
            gate = load(row, index) * scale
            store(row, index, _times_sigmoid(gate * load(other, index) * scale * load(gains, index), gate))
        return
    add_row(job, number * width, row, other)
    if job.step == Step.GELU:
        for index in range(vectors):
            values = load(row, index) * scale + load(bias, index)
            inner = values * (splat(GELU_LINEAR) + splat(GELU_CUBIC) * values * values)
            store(row, index, _times_sigmoid(values * load(gains, index), inner))
    elif job.step == Step.NONE:
        for index in range(vectors):
            store(row, index, load(row, index) * scale * load(gains, index))
    else:
        if job.step == Step.LAYER_NORM:
            _centre(row, width)
        normalise(row, gains, width, job.eps)


@helper
def _read_padded(floats: int, width: int, padded: int, out: Pointer) -> None:
    for index in range(padded):
        out[index] = float32_at(floats)[index] if floats and index < width else 0


@kernel("x x_scales delta bias gains out scales x_size delta_size rows width step zero", floats="eps")
def _round_rows(job: Job) -> None:
    width = job.width
    padded = -(-width // TURN) * TURN
    row, other, gains, bias = scratch(padded), scratch(padded), scratch(padded), scratch(padded)
    _read_padded(0, width, padded, other)
    _read_padded(job.gains, width, padded, gains)
    _read_padded(job.bias, width, padded, bias)
    first = take(job) * ROWS
    while first < job.rows:
        for number in range(first, min(first + ROWS, job.rows)):
            for index in range(width, padded):
                row[index] = 0
            _step(job, number, row, other, gains, bias, padded // LANES)
            peak = _turn(row, padded // TURN) * np.float32(TURN**-0.5)
            scale = np.float32((LEAST_PEAK if peak < LEAST_PEAK else peak) / 127)
            float32_at(job.scales)[number] = scale
            _store_bytes(row, padded, np.float32(TURN**-0.5) / scale, job.zero, job.out + number * padded)
        first = take(job) * ROWS


@kernel("x scales bias size rows width")
def _rescale(job: Job) -> None:
    width = job.width
    row, bias = scratch(width), scratch(width)
    _read_padded(job.bias, width, width, bias)
    first = take(job) * ROWS
    while first < job.rows:
        for number in range(first, min(first + ROWS, job.rows)):
            read(job.x, job.size, number * width, width, row)
            scale = float32_at(job.scales)[number]
            for index in range(width):
                row[index] = row[index] * scale + bias[index]
            write(job.x, job.size, number * width, width, row)
        first = take(job) * ROWS
