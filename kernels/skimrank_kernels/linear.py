"""Matrix products with their weights, laid out for the library that multiplies fastest on the device."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import torch.nn.functional as F
from torch import Tensor

from . import TRITON, Ops
from .cpu import onednn
from .gated_product import alternating, gated_product_triton, suits_descriptors

Projection: TypeAlias = Callable[[Tensor], Tensor]


def linear(weight: Tensor, bias: Tensor | None = None) -> Projection:
    if onednn.suits(weight):
        return onednn.linear(weight, bias)
    return partial(F.linear, weight=weight, bias=bias)


def gelu_linear(weight: Tensor, bias: Tensor | None) -> Projection:
    """A product, then GELU in its tanh form."""
    if onednn.suits(weight):
        return onednn.gelu_linear(weight, bias)
    return lambda x: F.gelu(F.linear(x, weight, bias), approximate="tanh")


def gated_linear(weight: Tensor, ops: Ops) -> Projection:
    """SwiGLU of a product with the weight [2 * width, hidden], whose first half is the gate."""
    if ops is TRITON and suits_descriptors(weight):
        return partial(gated_product_triton, weight=alternating(weight), dtype=weight.dtype)
    if ops is not TRITON and onednn.suits(weight):
        return onednn.gated_linear(weight)
    both = linear(weight)
    return lambda x: ops.swiglu(both(x))
