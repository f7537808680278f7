"""A product of int8 rows on tensor cores, with the scales, the bias and SwiGLU in its epilogue."""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .gated_product import gated_product_torch, gated_tile, scaled_tile, tile_corner
from .language import kernel, tl
from .round_rows import ScaledRows


class Tile(NamedTuple):
    rows: int
    columns: int
    step: int
    warps: int
    stages: int


SMALL = Tile(128, 128, 64, 4, 4)  # two programs fit in an sm_86 processor's shared memory
HOPPER = Tile(128, 256, 128, 8, 3)


def tile_for(device: torch.device) -> Tile:
    return HOPPER if torch.cuda.get_device_capability(device) == (9, 0) else SMALL


def int8_product_torch(
    x: ScaledRows, weight: ScaledRows, bias: Tensor | None, dtype: torch.dtype, gated: bool = False, tile: Tile = SMALL
) -> Tensor:
    """x: [tokens, width]; weight: [outputs, width]; bias: float32. If `gated`, gate and up rows alternate."""
    if gated:
        return gated_product_torch(x, weight, dtype)
    return F.linear(x.widened(), weight.widened(), bias).to(dtype)


def int8_product_triton(
    x: ScaledRows, weight: ScaledRows, bias: Tensor | None, dtype: torch.dtype, gated: bool = False, tile: Tile = SMALL
) -> Tensor:
    tokens = len(x.values)
    outputs, width = weight.values.shape
    out = x.values.new_empty(tokens, outputs // 2 if gated else outputs, dtype=dtype)
    tiles = -(-tokens // tile.rows) * -(-outputs // tile.columns)
    _int8_product[(tiles,)](
        *x,
        *weight,
        bias,
        out,
        tokens,
        OUTPUTS=outputs,
        WIDTH=width,
        GATED=gated,
        ROWS=tile.rows,
        COLUMNS=tile.columns,
        STEP=tile.step,
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
    return out


@kernel("tokens")
def _int8_product(
    x: tl.tensor,
    x_scales: tl.tensor,
    weight: tl.tensor,
    weight_scales: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    tokens: tl.tensor,
    OUTPUTS: tl.constexpr,
    WIDTH: tl.constexpr,
    GATED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    row, column = tile_corner(tl.program_id(0), tokens, OUTPUTS, ROWS, COLUMNS)
    rows = row + tl.arange(0, ROWS)
    columns = column + tl.arange(0, COLUMNS)
    inner = tl.arange(0, STEP)
    # Past an edge the last row is read again, so that the loop needs no mask for it.
    left = x + tl.minimum(rows, tokens - 1).to(tl.int64)[:, None] * WIDTH + inner[None, :]
    right = weight + tl.minimum(columns, OUTPUTS - 1)[None, :] * WIDTH + inner[:, None]
    sums = tl.zeros([ROWS, COLUMNS], tl.int32)
    for start in range(0, WIDTH, STEP):
        if WIDTH % STEP == 0:
            sums = tl.dot(tl.load(left + start), tl.load(right + start), sums, out_dtype=tl.int32)
        else:
            inside = inner < WIDTH - start
            left_block = tl.load(left + start, inside[None, :], 0)
            sums = tl.dot(left_block, tl.load(right + start, inside[:, None], 0), sums, out_dtype=tl.int32)
    product = scaled_tile(sums.to(tl.float32), x_scales, weight_scales, rows, columns, tokens, OUTPUTS)
    if bias is not None:
        product += tl.load(bias + columns, columns < OUTPUTS, 0.0)[None, :]
    OUT_WIDTH: tl.constexpr = OUTPUTS // 2 if GATED else OUTPUTS
    if GATED:
        product = gated_tile(product, ROWS, COLUMNS)
        columns = column // 2 + tl.arange(0, COLUMNS // 2)
    inside_out = (rows < tokens)[:, None] & (columns < OUT_WIDTH)[None, :]
    at = rows.to(tl.int64)[:, None] * OUT_WIDTH + columns[None, :]
    tl.store(out + at, product.to(out.dtype.element_ty), inside_out)
