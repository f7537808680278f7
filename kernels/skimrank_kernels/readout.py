"""The decoder's exit in one launch: last residual add, RMS norm, pooling and a dot product, all in float32.

The model's own yes-minus-no margin and a fitted ridge readout differ only in their weights.
"""

from __future__ import annotations

from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor

from .language import kernel, power_of_two, tl


def pooled_states(x: Tensor, delta: Tensor, spans: Tensor, eps: float) -> Tensor:
    """x, delta: [tokens, hidden]; spans: [sequences, 2], first row and length.

    Returns [sequences, 2, hidden]: each span's last normalised state, and the mean of its normalised states.
    """
    states = F.rms_norm(x.float() + delta.float(), x.shape[1:], eps=eps)
    pooled = states.new_zeros(len(spans), 2, x.shape[1])
    listed = spans.tolist()

    def run_of(index: int) -> tuple[int, int]:
        """Alike for spans of one length that lie end to end, as a query's do. They are pooled together."""
        start, length = listed[index]
        return length, start - index * length

    for (length, origin), run in groupby(range(len(listed)), run_of):
        indices = list(run)
        first, end = indices[0], indices[-1] + 1
        if length:
            own = states[origin + first * length : origin + end * length].unflatten(0, (-1, length))
            pooled[first:end] = torch.stack([own[:, -1], own.mean(1)], dim=1)
    return pooled


def readout_torch(x: Tensor, delta: Tensor, spans: Tensor, weights: Tensor, eps: float) -> Tensor:
    """weights: float32 [2, hidden], for the last state and for the mean. Returns [sequences]."""
    return (pooled_states(x, delta, spans, eps) * weights).sum((1, 2))


def readout_triton(x: Tensor, delta: Tensor, spans: Tensor, weights: Tensor, eps: float) -> Tensor:
    out = torch.empty(len(spans), dtype=torch.float32, device=x.device)
    hidden = x.shape[1]
    _readout[(len(spans),)](x, delta, spans, weights, out, eps, hidden, power_of_two(hidden), 4, num_warps=8)
    return out


@kernel()
def _readout(
    x: tl.tensor,
    delta: tl.tensor,
    spans: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    eps: tl.tensor,
    HIDDEN: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    sequence = tl.program_id(0)
    start, length = tl.load(spans + 2 * sequence), tl.load(spans + 2 * sequence + 1).to(tl.int32)
    columns = tl.arange(0, BLOCK)[None, :]
    for_last = tl.load(weights + columns, columns < HIDDEN, 0.0)
    for_mean = tl.load(weights + HIDDEN + columns, columns < HIDDEN, 0.0) / tl.maximum(length, 1)
    total = tl.zeros([ROWS], tl.float32)
    for first in range(0, length, ROWS):
        rows = first + tl.arange(0, ROWS)[:, None]
        inside = (rows < length) & (columns < HIDDEN)
        at = (start + rows) * HIDDEN + columns
        states = tl.load(x + at, inside, 0.0).to(tl.float32) + tl.load(delta + at, inside, 0.0).to(tl.float32)
        weight = for_mean + tl.where(rows == length - 1, for_last, 0.0)
        total += tl.sum(states * weight, 1) * tl.rsqrt(tl.sum(states * states, 1) / HIDDEN + eps)
    tl.store(out + sequence, tl.sum(total, 0))
