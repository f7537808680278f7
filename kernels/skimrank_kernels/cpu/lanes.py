"""A Numba type for a few registers of float32. Numba vectorises loops, but cannot keep a tile in registers."""

import math
import operator
from typing import Any, TypeAlias

import torch
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from .compiler import helper, instruction
from .memory import FLOATS, Pointer, after

# Four rows of this width take half of the vector registers.
LANES = 64 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 16
SQUARE = LANES // 4

Lanes: TypeAlias = Any

VECTOR, INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


LANES_TYPE = _LanesType("Lanes")


@register_model(_LanesType)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: _LanesType) -> None:
        super().__init__(manager, numba_type, VECTOR)


def _define(operation: Any, name: str) -> None:
    type_callable(operation)(lambda _: lambda left, right: LANES_TYPE if left == right == LANES_TYPE else None)
    # "contract" lets a product and a sum become one fused instruction.
    lower_builtin(operation, LANES_TYPE, LANES_TYPE)(
        lambda _, builder, __, values: getattr(builder, name)(*values, flags=["contract"])
    )


for _operation, _name in (
    (operator.add, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
):
    _define(_operation, _name)


def _row(builder: ir.IRBuilder, rows: ir.Value, index: ir.Value) -> ir.Value:
    return builder.gep(builder.bitcast(rows, VECTOR.as_pointer()), [index])


@instruction(LANES_TYPE(FLOATS, types.intp))
def load(builder: ir.IRBuilder, rows: ir.Value, index: ir.Value) -> ir.Value:
    """One row of a [rows, LANES] array."""
    return builder.load(_row(builder, rows, index), align=4)


@instruction(types.void(FLOATS, types.intp, LANES_TYPE))
def store(builder: ir.IRBuilder, rows: ir.Value, index: ir.Value, values: ir.Value) -> None:
    builder.store(values, _row(builder, rows, index), align=4)


@instruction(LANES_TYPE(types.float32))
def splat(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    first = builder.insert_element(VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, INTEGERS(None))


@instruction(LANES_TYPE(LANES_TYPE, LANES_TYPE, LANES_TYPE, LANES_TYPE))
def where_less(builder: ir.IRBuilder, left: ir.Value, right: ir.Value, then: ir.Value, otherwise: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


@instruction(types.void(FLOATS, types.intp, FLOATS, types.intp))
def _transpose_square(
    builder: ir.IRBuilder, source: ir.Value, step: ir.Value, out: ir.Value, out_step: ir.Value
) -> None:
    """Interleaving the first half of the rows with the second, log2(SQUARE) times over, transposes them."""
    half, order = SQUARE // 2, ir.VectorType(ir.IntType(32), SQUARE)
    row_pointer = ir.VectorType(ir.FloatType(), SQUARE).as_pointer()

    def row(first: ir.Value, stride: ir.Value, index: int) -> ir.Value:
        return builder.bitcast(builder.gep(first, [builder.mul(stride, stride.type(index))]), row_pointer)

    rows = [builder.load(row(source, step, index), align=4) for index in range(SQUARE)]
    halves = [order([start + lane // 2 + lane % 2 * SQUARE for lane in range(SQUARE)]) for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [builder.shuffle_vector(rows[n], rows[half + n], lanes) for n in range(half) for lanes in halves]
    for index, values in enumerate(rows):
        builder.store(values, row(out, out_step, index), align=4)


@helper
def transpose(source: Pointer, rows: int, columns: int, out: Pointer) -> None:
    """[rows, columns] -> [columns, rows]. Both are multiples of `SQUARE`."""
    for row in range(0, rows, SQUARE):
        for column in range(0, columns, SQUARE):
            _transpose_square(after(source, row * columns + column), columns, after(out, column * rows + row), rows)


@instruction(LANES_TYPE(LANES_TYPE))
def _low_bits_as_exponent(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
    return builder.bitcast(builder.shl(builder.bitcast(values, INTEGERS), INTEGERS([23] * LANES)), VECTOR)


# Adding this rounds to a whole number, and leaves that number plus the exponent's bias in the low bits.
_ROUNDER = 1.5 * 2**23 + 127
_SERIES = tuple(math.log(2) ** power / math.factorial(power) for power in range(6, -1, -1))


@helper
def exp2(powers: Lanes) -> Lanes:
    """For powers up to 127, within 3e-7 of the result. Tiny results are zero, since subnormal sums are slow."""
    rounded = powers + splat(_ROUNDER)
    fraction, series = powers - (rounded - splat(_ROUNDER)), splat(_SERIES[0])
    for coefficient in _SERIES[1:]:
        series = series * fraction + splat(coefficient)
    return where_less(powers, splat(-80), splat(0), series * _low_bits_as_exponent(rounded))
