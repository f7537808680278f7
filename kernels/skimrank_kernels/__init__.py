"""The decoder's operations. Each has a Triton kernel and a PyTorch twin, which runs anywhere and is the oracle."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .add_norm import add_norm_torch, add_norm_triton
from .attention import attention_torch, attention_triton
from .cpu.openmp import parallel_region
from .fp8 import Fp8Rows, fp8_torch, fp8_triton
from .language import HAS_TRITON
from .notices import notice_failure
from .quantize import quantize_torch, quantize_triton
from .readout import readout_torch, readout_triton
from .rotary import rotary_torch, rotary_triton
from .swiglu import swiglu_torch, swiglu_triton


class Ops(NamedTuple):
    add_norm: Callable[..., Any]
    attention: Callable[..., Tensor]
    fp8: Callable[..., Fp8Rows]
    quantize: Callable[..., None]
    readout: Callable[..., Tensor]
    rotary: Callable[..., None]
    swiglu: Callable[..., Tensor]


TRITON = Ops(
    add_norm_triton, attention_triton, fp8_triton, quantize_triton, readout_triton, rotary_triton, swiglu_triton
)
TORCH = Ops(add_norm_torch, attention_torch, fp8_torch, quantize_torch, readout_torch, rotary_torch, swiglu_torch)


def ops_for(device: torch.device, dtype: torch.dtype) -> Ops:
    if device.type == "cuda":
        return TRITON if HAS_TRITON else TORCH
    if dtype == torch.float16 or parallel_region is None:
        return TORCH
    try:  # only here, so that a GPU's process neither needs Numba nor waits for it
        from numba import config

        from .cpu.attention import attention_numba
        from .cpu.compiler import or_twin
        from .cpu.norms import add_norm_numba, rotary_numba

        if config.DISABLE_JIT:
            return TORCH
    except Exception as error:
        notice_failure("Numba", error)
        return TORCH
    kernels = {"add_norm": add_norm_numba, "attention": attention_numba, "rotary": rotary_numba}
    return TORCH._replace(**{name: or_twin(kernel, getattr(TORCH, name)) for name, kernel in kernels.items()})
