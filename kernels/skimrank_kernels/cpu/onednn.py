"""Products with weights packed for oneDNN. torch.compile emits these operators too, but they are private.

F.linear sends float32 to MKL, at under half of oneDNN's rate on AMD.
"""

import math
import platform
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from ..notices import notice_failure
from ..round_rows import ZERO_POINT, ScaledRows

_AVAILABLE = platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()
_NAME = f"oneDNN in torch {torch.__version__}"


def suits(weight: Tensor) -> bool:
    return weight.is_cpu and _AVAILABLE and _works(weight.dtype)


def linear(weight: Tensor, bias: Tensor | None, activation: str = "none", form: str = "") -> Callable[[Tensor], Tensor]:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, activation, [], form)


def gelu_linear(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    return linear(weight, bias, "gelu", "tanh")


def gated_linear(weight: Tensor) -> Callable[[Tensor], Tensor]:
    gate, up = weight.chunk(2)
    activated = linear(gate, None, "swish")
    packed = torch.ops.mkldnn._reorder_linear_weight(up)
    return lambda x: torch.ops.mkldnn._linear_pointwise.binary(x, activated(x), packed, None, "mul")


def has_int8_instructions() -> bool:
    """Without them an int8 product adds pairs in 16 bits, where they saturate."""
    features = torch.cpu.get_capabilities()
    return _AVAILABLE and any(features.get(name) for name in ("avx512_vnni", "avx_vnni", "amx_int8"))


def int8_linear(weight: ScaledRows, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    """Of uint8 rows: given int8, oneDNN takes its reference loop, a thousand times slower.

    It gives bfloat16 if that is asked for and the CPU has it, else float32.
    """
    if dtype != torch.bfloat16 or not torch.cpu.get_capabilities().get("avx512_bf16") or not _works(dtype):
        dtype = torch.float32
    packed = torch.ops.onednn.qlinear_prepack(weight.values, None)
    scales = weight.scales.flatten()
    zeros = torch.zeros_like(scales, dtype=torch.int64)
    product = torch.ops.onednn.qlinear_pointwise.default
    return lambda x: product(x, 1.0, ZERO_POINT, packed, scales, zeros, None, 1.0, 0, dtype, "none", [], "")


@cache
def int8_works(dtype: torch.dtype) -> bool:
    """The largest operands also show saturation, as when ONEDNN_MAX_CPU_ISA hides the instructions."""
    try:
        values = torch.full((2, 64), 127, dtype=torch.int8, device="cpu")
        weight = ScaledRows(values, torch.tensor([[1], [0.5]], dtype=torch.float32, device="cpu"))
        x = values[:1].to(torch.uint8) + ZERO_POINT
        _expect(int8_linear(weight, dtype)(x), [64 * 127**2, 32 * 127**2])
    except Exception as error:
        notice_failure(_NAME, error)
        return False
    return True


@cache
def _works(dtype: torch.dtype) -> bool:
    """Tried before any weight is packed, since the plain weight is not kept."""
    try:
        if dtype != torch.float32 and not (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
            return False
        _try_products(dtype)
    except Exception as error:
        notice_failure(_NAME, error)
        return False
    return True


def _try_products(dtype: torch.dtype) -> None:
    weight = torch.tensor([[1, 2], [-1, 0]], dtype=dtype, device="cpu")
    x = weight[:1]  # whose products with the two rows are 5 and -1
    _expect(gelu_linear(weight, weight[1])(x), [4.0, -0.1588])
    _expect(gated_linear(weight)(x), [-4.9665])


def _expect(got: Tensor, want: list[float]) -> None:
    (row,) = got.tolist()
    if not all(math.isclose(*pair, rel_tol=0.01) for pair in zip(row, want, strict=True)):
        raise ArithmeticError(f"a product gave {row}, not {want}")
