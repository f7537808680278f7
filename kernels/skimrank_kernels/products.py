"""A layer's products, each with the norm or activation that feeds it. One class for each kind of operand."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from . import Ops
from .linear import Projection, gated_linear, gelu_linear, linear

# Of the residual stream and a delta. It adds the delta in place, and starts from the norm of the sum.
Branch: TypeAlias = Callable[[Tensor, Tensor | None], Tensor]


class Norm(NamedTuple):
    """An RMS norm or, with a bias, a layer norm."""

    weight: Tensor
    eps: float
    bias: Tensor | None = None


class Weights(NamedTuple):
    weight: Tensor  # [outputs, inputs]
    bias: Tensor | None = None
    sizes: Tensor | None = None  # float32 [inputs]: how large each input channel tends to be, where that is known


class Products(Protocol):
    def linear(self, weights: Weights) -> Projection: ...

    def normed_linear(self, norm: Norm, weights: Weights) -> Branch: ...

    def gated_mlp(self, norm: Norm, gate_up: Weights, down: Weights) -> Branch:
        """gate_up: [2 * width, hidden], whose first half is the gate, with no bias."""

    def gelu_mlp(self, norm: Norm, up: Weights, down: Weights) -> Branch: ...


class PlainProducts:
    """In the model's own dtype."""

    def __init__(self, ops: Ops, dtype: torch.dtype) -> None:
        self._ops = ops
        self._dtype = dtype

    def linear(self, weights: Weights) -> Projection:
        return linear(weights.weight, weights.bias)

    def normed_linear(self, norm: Norm, weights: Weights) -> Branch:
        product = self.linear(weights)
        return lambda x, delta: product(self._add_norm(x, delta, norm))

    def gated_mlp(self, norm: Norm, gate_up: Weights, down: Weights) -> Branch:
        return self._mlp(norm, self._gated(gate_up.weight), self.linear(down))

    def gelu_mlp(self, norm: Norm, up: Weights, down: Weights) -> Branch:
        return self._mlp(norm, gelu_linear(up.weight, up.bias), self.linear(down))

    def _gated(self, weight: Tensor) -> Projection:
        return gated_linear(weight, self._ops)

    def _mlp(self, norm: Norm, first: Projection, second: Projection) -> Branch:
        return lambda x, delta: second(first(self._add_norm(x, delta, norm)))

    def _add_norm(self, x: Tensor, delta: Tensor | None, norm: Norm) -> Tensor:
        if norm.bias is None:
            return self._ops.add_norm(x, delta, norm.weight, norm.eps)
        if delta is not None:
            x += delta
        return F.layer_norm(x, norm.weight.shape, norm.weight, norm.bias, norm.eps).to(self._dtype)
