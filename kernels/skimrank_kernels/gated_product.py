"""The MLP's first product with SwiGLU in its epilogue, so that the doubled width never reaches memory.

It needs Hopper's tensor descriptors. The weight's gate and up rows alternate.
"""

from __future__ import annotations

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from .language import kernel, tl
from .round_rows import ScaledRows

_ROWS, _COLUMNS, _STEP_BYTES = 128, 256, 128


def suits_descriptors(weight: Tensor) -> bool:
    hopper = weight.is_cuda and torch.cuda.get_device_capability(weight.device) == (9, 0)
    return hopper and weight.element_size() <= 2 and all(size % 16 == 0 for size in weight.shape)


def alternating(gate_then_up: Tensor) -> Tensor:
    return torch.stack(gate_then_up.chunk(2), dim=1).flatten(0, 1)


def gated_product_torch(x: Tensor | ScaledRows, weight: Tensor | ScaledRows, dtype: torch.dtype) -> Tensor:
    """x: [tokens, hidden]; weight: [2 * width, hidden] -> [tokens, width]."""
    left, right = (t.widened() if isinstance(t, ScaledRows) else t.float() for t in (x, weight))
    gate, up = (left @ right.T).unflatten(1, (-1, 2)).unbind(2)
    return torch.mul(F.silu(gate), up).to(dtype)


def gated_product_triton(x: Tensor | ScaledRows, weight: Tensor | ScaledRows, dtype: torch.dtype) -> Tensor:
    from triton.tools.tensor_descriptor import TensorDescriptor

    (left, left_scales), (right, right_scales) = (t if isinstance(t, ScaledRows) else (t, None) for t in (x, weight))
    out, step = left.new_empty(len(left), len(right) // 2, dtype=dtype), _STEP_BYTES // left.element_size()
    blocks = (left, [_ROWS, step]), (right, [_COLUMNS, step]), (out, [_ROWS, _COLUMNS // 2])
    descriptors = [TensorDescriptor.from_tensor(tensor, block) for tensor, block in blocks]
    _gated_product[(_processors(left.device),)](
        *descriptors,
        left_scales,
        right_scales,
        len(left),
        *right.shape,
        _ROWS,
        _COLUMNS,
        step,
        num_warps=8,
        num_stages=3,
    )
    return out


@cache
def _processors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 3


@kernel()
def tile_corner(
    tile: tl.tensor, tokens: tl.tensor, OUTPUTS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The first row and column of a product's tile."""
    # Tiles go down this many rows before moving across, so that neighbours share their operands in the L2 cache.
    BAND: tl.constexpr = 8
    IN_BAND: tl.constexpr = BAND * ((OUTPUTS + COLUMNS - 1) // COLUMNS)
    top = tile // IN_BAND * BAND
    place = tile % IN_BAND
    band_rows = tl.minimum(tl.cdiv(tokens, ROWS) - top, BAND)
    return (top + place % band_rows) * ROWS, place // band_rows * COLUMNS


@kernel()
def scaled_tile(
    product: tl.tensor,
    x_scales: tl.tensor,
    weight_scales: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    tokens: tl.tensor,
    OUTPUTS: tl.constexpr,
) -> tl.tensor:
    product *= tl.load(x_scales + rows, rows < tokens, 0.0)[:, None]
    return product * tl.load(weight_scales + columns, columns < OUTPUTS, 0.0)[None, :]


@kernel()
def gated_tile(product: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    gate, up = tl.split(tl.reshape(product, [ROWS, COLUMNS // 2, 2]))
    return gate * tl.sigmoid(gate) * up


@kernel("tokens")
def _gated_product(
    x: tl.tensor_descriptor,
    weight: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    x_scales: tl.tensor,
    weight_scales: tl.tensor,
    tokens: tl.tensor,
    OUTPUTS: tl.constexpr,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """One program a processor, each taking tiles in turn. Descriptors pad loads and clip stores at the edges."""
    ACROSS: tl.constexpr = (OUTPUTS + COLUMNS - 1) // COLUMNS
    for tile in tl.range(tl.program_id(0), tl.cdiv(tokens, ROWS) * ACROSS, tl.num_programs(0), flatten=True):
        row, column = tile_corner(tile, tokens, OUTPUTS, ROWS, COLUMNS)
        product = tl.zeros([ROWS, COLUMNS], tl.float32)
        for inner in range(0, HIDDEN, STEP):
            product = tl.dot(x.load([row, inner]), weight.load([column, inner]).T, product)
        if x_scales is not None:
            rows, columns = row + tl.arange(0, ROWS), column + tl.arange(0, COLUMNS)
            product = scaled_tile(product, x_scales, weight_scales, rows, columns, tokens, OUTPUTS)
        out.store([row, column // 2], gated_tile(product, ROWS, COLUMNS).to(out.dtype))
