"""Kernels compute in float32 on the stack. These move rows in and out, so one compile serves every dtype."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core.datamodel import default_manager
from torch import Tensor

from .compiler import helper, instruction

Pointer: TypeAlias = Any

FLOATS = types.CPointer(types.float32)


def address(tensor: Tensor | None) -> int:
    if tensor is None:
        return 0
    assert tensor.is_contiguous()
    assert tensor.dtype in (torch.float32, torch.bfloat16, torch.int64, torch.int8, torch.uint8)
    return tensor.data_ptr()


def _pointer_to(element: types.Type) -> Callable[[int], Pointer]:
    def cast(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
        return builder.inttoptr(address, default_manager[element].get_value_type().as_pointer())

    return instruction(types.CPointer(element)(types.int64))(cast)  # type: ignore[no-any-return]


float32_at, int64_at, uint16_at, int8_at = map(_pointer_to, (types.float32, types.int64, types.uint16, types.int8))


@instruction(FLOATS(types.intp))
def scratch(builder: ir.IRBuilder, count: ir.Value) -> ir.Value:
    """Floats on the stack, until the caller returns."""
    floats = builder.alloca(ir.FloatType(), count)
    floats.align = 64
    return floats


@instruction(FLOATS(FLOATS, types.intp))
def after(builder: ir.IRBuilder, floats: ir.Value, count: ir.Value) -> ir.Value:
    return builder.gep(floats, [count])


@helper
def read(tensor: int, itemsize: int, first: int, count: int, out: Pointer) -> None:
    """From float32, bfloat16 or int8, which their sizes tell apart. A bfloat16 is a float32's upper half."""
    start = tensor + first * itemsize
    if itemsize == 4:
        for index in range(count):
            out[index] = float32_at(start)[index]
    elif itemsize == 2:
        for index in range(count):
            out[index] = np.uint32(uint16_at(start)[index] << 16).view(np.float32)
    else:
        for index in range(count):
            out[index] = int8_at(start)[index]


@helper
def write(tensor: int, itemsize: int, first: int, count: int, values: Pointer) -> None:
    """To float32, or to the nearest bfloat16 with ties to even."""
    start = tensor + first * itemsize
    if itemsize == 4:
        for index in range(count):
            float32_at(start)[index] = values[index]
    else:
        for index in range(count):
            bits = np.float32(values[index]).view(np.uint32)
            rounded = np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16
            uint16_at(start)[index] = 0x7FC0 if np.isnan(values[index]) else rounded
