"""Residual add and RMS norm: `x += delta` in place, then `x / rms(x) * weight` in the weight's dtype or FP8."""

from __future__ import annotations

import torch
from torch import Tensor

from .fp8 import Fp8Rows, empty_rows, fp8_torch, scale_row
from .language import kernel, power_of_two, tl


def add_norm_torch(x: Tensor, delta: Tensor | None, weight: Tensor, eps: float, fp8: bool = False) -> Tensor | Fp8Rows:
    """x, delta: [tokens, hidden]; weight: [hidden]."""
    if delta is not None:
        x += delta
    norms = torch.linalg.vector_norm(x, dim=1, keepdim=True, dtype=torch.float32)
    scaled: Tensor = x * torch.rsqrt(norms.square() / x.shape[1] + eps)
    scaled *= weight.float()
    return fp8_torch(scaled) if fp8 else scaled.to(weight.dtype)


def add_norm_triton(x: Tensor, delta: Tensor | None, weight: Tensor, eps: float, fp8: bool = False) -> Tensor | Fp8Rows:
    out = empty_rows(x) if fp8 else torch.empty_like(x, dtype=weight.dtype)
    values, scales = out if isinstance(out, Fp8Rows) else (out, None)
    tokens, hidden = x.shape
    _add_norm[(tokens,)](x, delta, weight, values, scales, eps, hidden, power_of_two(hidden))
    return out


@kernel()
def _add_norm(
    x: tl.tensor,
    delta: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    scales: tl.tensor,
    eps: tl.tensor,
    HIDDEN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    columns = tl.arange(0, BLOCK)
    inside = columns < HIDDEN
    at = tl.program_id(0).to(tl.int64) * HIDDEN + columns
    state = tl.load(x + at, inside, 0.0).to(tl.float32)
    if delta is not None:
        state += tl.load(delta + at, inside, 0.0).to(tl.float32)
        tl.store(x + at, state.to(x.dtype.element_ty), inside)
    state *= tl.rsqrt(tl.sum(state * state, 0) / HIDDEN + eps)
    state *= tl.load(weight + columns, inside, 0.0).to(tl.float32)
    if scales is not None:
        state = scale_row(state, scales)
    tl.store(out + at, state.to(out.dtype.element_ty), inside)
