"""`add_norm` and `rotary`, each in one pass over its rows."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from .compiler import Job, helper, kernel, take
from .memory import Pointer, address, after, float32_at, read, scratch, write

ROWS = 32  # that a thread takes at once


def add_norm_numba(x: Tensor, delta: Tensor | None, weight: Tensor, eps: float) -> Tensor:
    out, delta_size = torch.empty_like(x, dtype=weight.dtype), 0 if delta is None else delta.itemsize
    _add_norm(*map(address, (x, delta, weight, out)), x.itemsize, delta_size, weight.itemsize, *x.shape, eps)
    return out


def rotary_numba(qkv: Tensor, turns: Tensor, kv_heads: int, norms: Tensor | None = None, eps: float = 0.0) -> None:
    assert turns.dtype == torch.float32
    _rotary(*map(address, (qkv, turns, norms)), qkv.itemsize, *qkv.shape, kv_heads, eps)


@partial(helper, reorder_sums=True)
def normalise(row: Pointer, weight: Pointer, width: int, eps: float) -> None:
    squares = np.float32(0)
    for index in range(width):
        squares += row[index] * row[index]
    scale = np.float32(1 / np.sqrt(squares / width + eps))
    for index in range(width):
        row[index] *= scale * weight[index]


@helper
def add_row(job: Job, at: int, row: Pointer, delta: Pointer) -> None:
    """`x += delta` for the row that starts at `at`, leaving the sum in `row`."""
    width = job.width
    read(job.x, job.x_size, at, width, row)
    if job.delta:
        read(job.delta, job.delta_size, at, width, delta)
        for index in range(width):
            row[index] += delta[index]
        write(job.x, job.x_size, at, width, row)


@kernel("x delta weight out x_size delta_size size rows width", floats="eps")
def _add_norm(job: Job) -> None:
    width = job.width
    row, delta, weight = scratch(width), scratch(width), scratch(width)
    read(job.weight, job.size, 0, width, weight)
    first = take(job) * ROWS
    while first < job.rows:
        for at in range(first * width, min(first + ROWS, job.rows) * width, width):
            add_row(job, at, row, delta)
            normalise(row, weight, width, job.eps)
            write(job.out, job.size, at, width, row)
        first = take(job) * ROWS


@kernel("qkv turns norms size tokens all_heads dim kv_heads", floats="eps")
def _rotary(job: Job) -> None:
    dim, half, rotated = job.dim, job.dim // 2, job.all_heads - job.kv_heads
    row, out, norms = scratch(rotated * dim), scratch(rotated * dim), scratch(2 * dim)
    if job.norms:
        read(job.norms, job.size, 0, 2 * dim, norms)
    first = take(job) * ROWS
    while first < job.tokens:
        for token in range(first, min(first + ROWS, job.tokens)):
            read(job.qkv, job.size, token * job.all_heads * dim, rotated * dim, row)
            turns = after(float32_at(job.turns), token * dim)
            for head in range(rotated):
                states, turned = after(row, head * dim), after(out, head * dim)
                if job.norms:
                    normalise(states, after(norms, dim * (head >= rotated - job.kv_heads)), dim, job.eps)
                for index in range(half):
                    turned[index] = states[index] * turns[index] - states[half + index] * turns[half + index]
                for index in range(half):
                    turned[half + index] = states[half + index] * turns[index] + states[index] * turns[half + index]
            write(job.qkv, job.size, token * job.all_heads * dim, rotated * dim, out)
        first = take(job) * ROWS
