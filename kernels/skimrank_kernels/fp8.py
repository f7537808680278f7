"""Rows in FP8 (e4m3), each with its own scale."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from .language import kernel, power_of_two, tl

_LARGEST = 448.0


class Fp8Rows(NamedTuple):
    values: Tensor  # [rows, width]
    scales: Tensor  # float32 [rows, 1]


def fp8_torch(x: Tensor) -> Fp8Rows:
    scales = x.abs().amax(1, keepdim=True).float().clamp_min(1e-12) / _LARGEST
    return Fp8Rows((x / scales).to(torch.float8_e4m3fn), scales)


def fp8_triton(x: Tensor) -> Fp8Rows:
    out, width = empty_rows(x), x.shape[1]
    _fp8[(len(x),)](x, *out, width, power_of_two(width), num_warps=8)
    return out


def empty_rows(like: Tensor) -> Fp8Rows:
    return Fp8Rows(torch.empty_like(like, dtype=torch.float8_e4m3fn), like.new_empty(len(like), 1, dtype=torch.float32))


@kernel()
def scale_row(row: tl.tensor, scales: tl.tensor) -> tl.tensor:
    """Stores this program's scale, and returns its row brought into FP8's range."""
    scale = tl.maximum(tl.max(tl.abs(row), 0), 1e-12) / 448.0
    tl.store(scales + tl.program_id(0), scale)
    return row / scale


@kernel()
def _fp8(x: tl.tensor, out: tl.tensor, scales: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * WIDTH + columns
    row = scale_row(tl.load(x + at, columns < WIDTH, 0.0).to(tl.float32), scales)
    tl.store(out + at, row.to(out.dtype.element_ty), columns < WIDTH)
