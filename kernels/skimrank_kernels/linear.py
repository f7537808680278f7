"""Matrix products, which are the libraries' work: cuBLAS on a GPU, oneDNN on an x86 CPU."""

import platform

import torch
import torch.nn.functional as F
from torch import Tensor

_ONEDNN = platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()


class Linear:
    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        # F.linear sends float32 to MKL, which runs at under half of oneDNN's rate on AMD processors. These are the
        # operators that torch.compile emits for frozen weights.
        self._packed = weight.is_cpu and _ONEDNN and _onednn_takes(weight.dtype)
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight) if self._packed else weight
        self._bias = bias

    def __call__(self, x: Tensor) -> Tensor:
        if not self._packed:
            return F.linear(x, self._weight, self._bias)
        product: Tensor = torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, "none", [], "")
        return product


def _onednn_takes(dtype: torch.dtype) -> bool:
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
