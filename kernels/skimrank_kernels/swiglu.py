"""SwiGLU: `silu(gate) * up`."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor

from .language import kernel, power_of_two, tl


def swiglu_torch(gate_up: Tensor) -> Tensor:
    """[tokens, 2 * width], gate first -> [tokens, width]."""
    gate, up = gate_up.chunk(2, dim=1)
    return F.silu(gate).mul_(up)


def swiglu_triton(gate_up: Tensor) -> Tensor:
    tokens, width = len(gate_up), gate_up.shape[1] // 2
    out = gate_up.new_empty(tokens, width)
    block = min(power_of_two(width), 8192)
    _swiglu[(tokens, -(-width // block))](gate_up, out, width, block, num_warps=8)
    return out


@kernel()
def _swiglu(gate_up: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < WIDTH
    source = gate_up + row * 2 * WIDTH + columns
    gate = tl.load(source, inside, 0.0).to(tl.float32)
    up = tl.load(source + WIDTH, inside, 0.0).to(tl.float32)
    tl.store(out + row * WIDTH + columns, (gate * tl.sigmoid(gate) * up).to(out.dtype.element_ty), inside)
