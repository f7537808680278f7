"""Residual add and RMS norm: `x += delta` in place, then `x / rms(x) * weight` in the weight's dtype."""

from __future__ import annotations

import torch
from torch import Tensor

from .language import kernel, power_of_two, tl


def add_norm_torch(x: Tensor, delta: Tensor | None, weight: Tensor, eps: float) -> Tensor:
    """x, delta: [tokens, hidden]; weight: [hidden]."""
    if delta is not None:
        x += delta
    norms = torch.linalg.vector_norm(x, dim=1, keepdim=True, dtype=torch.float32)
    scaled: Tensor = x * torch.rsqrt(norms.square() / x.shape[1] + eps)
    scaled *= weight.float()
    return scaled.to(weight.dtype)


def add_norm_triton(x: Tensor, delta: Tensor | None, weight: Tensor, eps: float) -> Tensor:
    out = torch.empty_like(x, dtype=weight.dtype)
    tokens, hidden = x.shape
    _add_norm[(tokens,)](x, delta, weight, out, eps, hidden, power_of_two(hidden))
    return out


@kernel()
def added_row(x: tl.tensor, delta: tl.tensor, at: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """`x += delta`, and the sum in float32."""
    state = tl.load(x + at, inside, 0.0).to(tl.float32)
    if delta is not None:
        state += tl.load(delta + at, inside, 0.0).to(tl.float32)
        tl.store(x + at, state.to(x.dtype.element_ty), inside)
    return state


@kernel()
def _add_norm(
    x: tl.tensor,
    delta: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    eps: tl.tensor,
    HIDDEN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    columns = tl.arange(0, BLOCK)
    inside = columns < HIDDEN
    at = tl.program_id(0).to(tl.int64) * HIDDEN + columns
    state = added_row(x, delta, at, inside)
    state *= tl.rsqrt(tl.sum(state * state, 0) / HIDDEN + eps)
    state *= tl.load(weight + columns, inside, 0.0).to(tl.float32)
    tl.store(out + at, state.to(out.dtype.element_ty), inside)
