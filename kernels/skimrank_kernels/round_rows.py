"""Rows in eight bits with a scale each, rounded in the same pass as the norm or activation that makes them.

Integers have one step for a whole row, which a few large channels would stretch. So each block of an int8 row is
first turned by a Hadamard matrix. It is orthogonal: turning both operands leaves their product as it was.
"""

from __future__ import annotations

import math
from enum import IntEnum
from functools import reduce
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .add_norm import add_norm_torch, added_row
from .language import constant, kernel, power_of_two, tl
from .swiglu import swiglu_torch

FP8 = torch.float8_e4m3fn
TURN = 64  # channels in a Hadamard block; int8 rows are padded to a multiple
ZERO_POINT = 128  # of uint8 rows, which are otherwise int8 rows
LEAST_PEAK = 1e-12
# GELU's tanh form is x * sigmoid(GELU_LINEAR * x + GELU_CUBIC * x**3).
GELU_LINEAR = math.sqrt(8 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR

_LEAST_PEAK = constant(LEAST_PEAK)
_GELU_LINEAR = constant(GELU_LINEAR)
_GELU_CUBIC = constant(GELU_CUBIC)
_STAGES = constant(TURN.bit_length() - 1)
_TO_UNIT_LENGTH = constant(TURN**-0.5)


class ScaledRows(NamedTuple):
    values: Tensor  # [rows, width]
    scales: Tensor  # float32 [rows, 1]

    def widened(self) -> Tensor:
        return self.values.float() * self.scales


class Step(IntEnum):
    """What is done to a row first. The norms begin with the residual add, `x += delta`."""

    NONE = 0
    RMS_NORM = 1
    LAYER_NORM = 2
    GELU = 3
    SWIGLU = 4  # of a doubled row, gate first


class Rounding(NamedTuple):
    """round(step(x + bias) * gains)"""

    dtype: torch.dtype  # FP8, int8 or uint8
    step: Step
    gains: Tensor  # float32 [width]
    eps: float = 0.0
    bias: Tensor | None = None  # float32 [width], for GELU

    def empty_rows(self, count: int) -> ScaledRows:
        width = len(self.gains)
        padding = 0 if self.dtype == FP8 else -width % TURN
        return ScaledRows(
            self.gains.new_empty(count, width + padding, dtype=self.dtype), self.gains.new_empty(count, 1)
        )


def round_rows_torch(x: Tensor | ScaledRows, rounding: Rounding, delta: Tensor | None = None) -> ScaledRows:
    """x, delta: [rows, width]. Only a CPU's products leave their scales, or SwiGLU, to this pass."""
    rows = _stepped(x.widened() if isinstance(x, ScaledRows) else x, rounding, delta)
    if rounding.dtype == FP8:
        scales = _peaks(rows) / 448
        return ScaledRows((rows / scales).to(FP8), scales)
    rows = _turned(rows)
    scales = _peaks(rows) / 127
    zero = ZERO_POINT if rounding.dtype == torch.uint8 else 0
    return ScaledRows((rows / scales).round_().add_(zero).to(rounding.dtype), scales)


def rounded(x: Tensor, dtype: torch.dtype) -> ScaledRows:
    return round_rows_torch(x, Rounding(dtype, Step.NONE, x.new_ones(x.shape[1], dtype=torch.float32)))


def _turned(rows: Tensor) -> Tensor:
    pair = 1 - 2 * rows.new_ones(2, 2).tril(-1).flip(1)  # [[1, 1], [1, -1]], with no copy from the host
    hadamard = reduce(torch.kron, [pair] * (TURN.bit_length() - 1)) * TURN**-0.5
    blocks = F.pad(rows, (0, -rows.shape[1] % TURN)).unflatten(1, (-1, TURN))
    return torch.matmul(blocks, hadamard).flatten(1)


def _stepped(x: Tensor, rounding: Rounding, delta: Tensor | None) -> Tensor:
    rows = x.float()
    if delta is not None:
        rows = rows + delta
        x.copy_(rows)
    if rounding.step == Step.RMS_NORM:
        return add_norm_torch(rows, None, rounding.gains, rounding.eps)
    if rounding.bias is not None:
        rows = rows + rounding.bias
    if rounding.step == Step.LAYER_NORM:
        rows = F.layer_norm(rows, rows.shape[1:], eps=rounding.eps)
    elif rounding.step == Step.GELU:
        rows = F.gelu(rows, approximate="tanh")
    elif rounding.step == Step.SWIGLU:
        rows = swiglu_torch(rows)
    return rows * rounding.gains


def _peaks(rows: Tensor) -> Tensor:
    return rows.abs().amax(1, keepdim=True).clamp_min(LEAST_PEAK)


def rescale_torch(x: ScaledRows, bias: Tensor | None) -> Tensor:
    """Applies the scales, then the bias, in place."""
    return x.values.copy_(x.widened() if bias is None else x.widened() + bias)


def round_rows_triton(x: Tensor, rounding: Rounding, delta: Tensor | None = None) -> ScaledRows:
    assert rounding.step != Step.SWIGLU
    out = rounding.empty_rows(len(x))
    padded = out.values.shape[1]
    block = power_of_two(padded)
    _round_rows[(len(x),)](
        x,
        delta,
        rounding.bias,
        rounding.gains,
        *out,
        rounding.eps,
        STEP=rounding.step.name,
        WIDTH=x.shape[1],
        PADDED=padded,
        BLOCK=block,
        num_warps=min(max(block // 1024, 4), 16),
    )
    return out


@kernel()
def _butterfly(row: tl.tensor, SPAN: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    """Each a and b that lie SPAN apart become a + b and a - b. As a sum, it stays within a warp's registers."""
    pairs = tl.reshape(row, [BLOCK // (2 * SPAN), 2, SPAN])
    twice_for_b = 2.0 * tl.arange(0, 2)[None, :, None]
    return tl.reshape(tl.sum(pairs, 1, keep_dims=True) - twice_for_b * pairs, [BLOCK])


@kernel()
def _peak(row: tl.tensor) -> tl.tensor:
    """A card's maximum passes over a NaN. Compared as integers, magnitudes keep their order and NaN is the largest."""
    peak = tl.max(tl.abs(row).to(tl.int32, bitcast=True), 0).to(tl.float32, bitcast=True)
    return tl.where(peak < _LEAST_PEAK, _LEAST_PEAK, peak)


@kernel()
def _round_rows(
    x: tl.tensor,
    delta: tl.tensor,
    bias: tl.tensor,
    gains: tl.tensor,
    out: tl.tensor,
    scales: tl.tensor,
    eps: tl.tensor,
    STEP: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    number = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    inside = columns < WIDTH
    row = added_row(x, delta, number * WIDTH + columns, inside)
    if bias is not None:
        row += tl.load(bias + columns, inside, 0.0)
    if STEP == "LAYER_NORM":
        row = tl.where(inside, row - tl.sum(row, 0) / WIDTH, 0.0)
    if STEP == "LAYER_NORM" or STEP == "RMS_NORM":
        row *= tl.rsqrt(tl.sum(row * row, 0) / WIDTH + eps)
    if STEP == "GELU":
        row *= tl.sigmoid(row * (_GELU_LINEAR + _GELU_CUBIC * row * row))
    row *= tl.load(gains + columns, inside, 0.0)
    if out.dtype.element_ty == tl.int8:
        for stage in tl.static_range(_STAGES):
            row = _butterfly(row, 1 << stage, BLOCK)
        row *= _TO_UNIT_LENGTH
        scale = _peak(row) / 127
        row = tl.floor(row / scale + 0.5)
    else:
        scale = _peak(row) / 448
        row /= scale
    tl.store(scales + number, scale)
    tl.store(out + number * PADDED + columns, row.to(out.dtype.element_ty), columns < PADDED)
