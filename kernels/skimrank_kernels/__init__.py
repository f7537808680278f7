"""The decoder's operations. Each has a Triton kernel and a PyTorch twin, which runs anywhere and is the oracle."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .add_norm import add_norm_torch, add_norm_triton
from .attention import attention_torch, attention_triton
from .cpu.openmp import parallel_region
from .language import HAS_TRITON
from .notices import notice_failure
from .quantize import quantize_torch, quantize_triton
from .readout import readout_torch, readout_triton
from .rotary import rotary_torch, rotary_triton
from .round_rows import ScaledRows, rescale_torch, round_rows_torch, round_rows_triton
from .swiglu import swiglu_torch, swiglu_triton


class Ops(NamedTuple):
    add_norm: Callable[..., Tensor]
    attention: Callable[..., Tensor]
    quantize: Callable[..., None]
    readout: Callable[..., Tensor]
    rescale: Callable[..., Tensor]
    rotary: Callable[..., None]
    round_rows: Callable[..., ScaledRows]
    swiglu: Callable[..., Tensor]


TORCH = Ops(
    add_norm_torch,
    attention_torch,
    quantize_torch,
    readout_torch,
    rescale_torch,
    rotary_torch,
    round_rows_torch,
    swiglu_torch,
)
# A GPU's products rescale in their epilogue.
TRITON = TORCH._replace(
    add_norm=add_norm_triton,
    attention=attention_triton,
    quantize=quantize_triton,
    readout=readout_triton,
    rotary=rotary_triton,
    round_rows=round_rows_triton,
    swiglu=swiglu_triton,
)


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
        from .cpu.round_rows import rescale_numba, round_rows_numba

        if config.DISABLE_JIT:
            return TORCH
    except Exception as error:
        notice_failure("Numba", error)
        return TORCH
    kernels: dict[str, Any] = {
        "add_norm": add_norm_numba,
        "attention": attention_numba,
        "rescale": rescale_numba,
        "rotary": rotary_numba,
        "round_rows": round_rows_numba,
    }
    return TORCH._replace(**{name: or_twin(kernel, getattr(TORCH, name)) for name, kernel in kernels.items()})
