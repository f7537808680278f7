"""Products of rows in eight bits. These classes round the operands, and a `Multiplier` multiplies them."""

from collections.abc import Callable

import torch
from torch import Tensor

from . import Ops
from .linear import Projection
from .multipliers import Multiplier, fp8_multiplier, int8_multiplier
from .products import Branch, Norm, Weights
from .round_rows import Rounding, ScaledRows, Step, round_rows_torch


class ScaledProducts:
    def __init__(self, ops: Ops, multiplier: Multiplier) -> None:
        self._round = ops.round_rows
        self._multiplier = multiplier

    def linear(self, weights: Weights) -> Projection:
        return self._stepped_linear(Step.NONE, weights)

    def normed_linear(self, norm: Norm, weights: Weights) -> Branch:
        rounding, weight, bias = self._after_norm(norm, weights)
        product = self._multiplier.product(weight, bias)
        return lambda x, delta: product(self._round(x, rounding, delta))

    def gated_mlp(self, norm: Norm, gate_up: Weights, down: Weights) -> Branch:
        rounding, weight, _ = self._after_norm(norm, gate_up)
        first, step = self._multiplier.gated_product(weight)
        second = self._stepped_linear(step, down)
        return lambda x, delta: second(first(self._round(x, rounding, delta)))

    def gelu_mlp(self, norm: Norm, up: Weights, down: Weights) -> Branch:
        rounding, weight, bias = self._after_norm(norm, up)
        first = self._multiplier.inner_product(weight)
        second = self._stepped_linear(Step.GELU, down, bias)
        return lambda x, delta: second(first(self._round(x, rounding, delta)))

    def _balance(self, sizes: Tensor, weight: Tensor) -> Tensor:
        """What to divide each input channel by, and to multiply its column of weights by."""
        return torch.ones_like(sizes)

    def _operands(self, step: Step, weights: Weights, likely_sizes: Tensor) -> tuple[Rounding, ScaledRows]:
        """How to round the input, and the rounded weight."""
        weight = weights.weight
        balance = self._balance(likely_sizes if weights.sizes is None else weights.sizes, weight)
        # A card is quick enough with the twin, which spares it a compile for each shape of weight.
        round_weight = round_rows_torch if weight.is_cuda else self._round
        rounded = round_weight(weight.contiguous(), Rounding(self._multiplier.weight_dtype, Step.NONE, balance))
        return Rounding(self._multiplier.input_dtype, step, 1 / balance), rounded

    def _stepped_linear(
        self, step: Step, weights: Weights, input_bias: Tensor | None = None
    ) -> Callable[[Tensor | ScaledRows], Tensor]:
        alike = weights.weight.new_ones(weights.weight.shape[1], dtype=torch.float32)
        rounding, weight = self._operands(step, weights, alike)
        rounding = rounding._replace(bias=input_bias)
        product = self._multiplier.product(weight, _float(weights.bias))
        return lambda x: product(self._round(x, rounding))

    def _after_norm(self, norm: Norm, weights: Weights) -> tuple[Rounding, ScaledRows, Tensor | None]:
        """A layer norm's bias joins the product's, and so is never rounded."""
        step = Step.RMS_NORM if norm.bias is None else Step.LAYER_NORM
        rounding, weight = self._operands(step, weights, norm.weight.float().abs())
        bias = _float(weights.bias)
        if norm.bias is not None:
            shift = weights.weight.float() @ norm.bias.float()
            bias = shift if bias is None else bias + shift
        return rounding._replace(gains=rounding.gains * norm.weight, eps=norm.eps), weight, bias


class Fp8Products(ScaledProducts):
    def __init__(self, ops: Ops, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(ops, fp8_multiplier(ops, device, dtype))


class Int8Products(ScaledProducts):
    def __init__(self, ops: Ops, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(ops, int8_multiplier(ops, device, dtype))

    def _balance(self, sizes: Tensor, weight: Tensor) -> Tensor:
        """The error grows with the product of the operands' lengths, which is least when their channels match."""
        columns = torch.linalg.vector_norm(weight, dim=0, dtype=torch.float32)
        return (_relative(sizes) / _relative(columns)).sqrt()


def _relative(sizes: Tensor) -> Tensor:
    """With a floor, so that a dead channel cannot blow its partner up."""
    return (sizes / sizes.mean().clamp_min(1e-30)).clamp_min(1 / 32)


def _float(bias: Tensor | None) -> Tensor | None:
    return None if bias is None else bias.float()
