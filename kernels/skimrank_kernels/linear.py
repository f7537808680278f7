"""Matrix products with their weights, laid out for the library that multiplies fastest on the device."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from . import TRITON, Ops
from .cpu import onednn
from .fp8 import Fp8Rows, fp8_torch
from .gated_product import gated_product_triton

Projection: TypeAlias = Callable[[Any], Tensor]  # of a Tensor, or of Fp8Rows


def linear(weight: Tensor, bias: Tensor | None = None, fp8: bool = False) -> Projection:
    """With `fp8`, the projection takes `Fp8Rows`, and still returns the weight's dtype."""
    if fp8:
        return _fp8_linear(fp8_torch(weight), bias, weight.dtype)
    if onednn.suits(weight):
        return onednn.linear(weight, bias)
    return partial(F.linear, weight=weight, bias=bias)


def gelu_linear(weight: Tensor, bias: Tensor | None) -> Projection:
    """A product, then GELU in its tanh form."""
    if onednn.suits(weight):
        return onednn.gelu_linear(weight, bias)
    return lambda x: F.gelu(F.linear(x, weight, bias), approximate="tanh")


def gated_linear(weight: Tensor, ops: Ops, fp8: bool = False) -> Projection:
    """SwiGLU of a product with the weight [2 * width, hidden], whose first half is the gate."""
    dtype = weight.dtype
    if ops is TRITON and _suits_descriptors(weight):
        alternating = weight.unflatten(0, (2, -1)).transpose(0, 1).flatten(0, 1)
        return partial(gated_product_triton, weight=fp8_torch(alternating) if fp8 else alternating, dtype=dtype)
    if ops is not TRITON and not fp8 and onednn.suits(weight):
        return onednn.gated_linear(weight)
    both = linear(weight, None, fp8)
    return lambda x: ops.swiglu(both(x))


def _fp8_linear(weight: Fp8Rows, bias: Tensor | None, dtype: torch.dtype) -> Projection:
    values, scales = weight.values, weight.scales.T.contiguous()
    if values.is_cuda:
        return lambda x: torch._scaled_mm(x[0], values.T, x[1], scales, bias, out_dtype=dtype, use_fast_accum=True)
    # A CPU gains nothing from FP8. It rounds the same operands, so that the error can be measured anywhere.
    product = linear(values.to(dtype))
    return lambda x: (product(x[0].to(dtype)) * x[1] * scales + (0 if bias is None else bias)).to(dtype)


def _suits_descriptors(weight: Tensor) -> bool:
    hopper = weight.is_cuda and torch.cuda.get_device_capability(weight.device) == (9, 0)
    return hopper and weight.element_size() == 2 and all(size % 16 == 0 for size in weight.shape)
