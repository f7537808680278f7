"""What multiplies rows in eight bits, on each kind of hardware. Biases are in float32."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor

from . import TRITON, Ops
from .cpu import onednn
from .gated_product import alternating, gated_product_triton, suits_descriptors
from .int8_product import int8_product_triton, tile_for
from .linear import linear
from .notices import notice
from .round_rows import FP8, ScaledRows, Step

Product: TypeAlias = Callable[[ScaledRows], Tensor]
InnerProduct: TypeAlias = Callable[[ScaledRows], Tensor | ScaledRows]  # whose result goes straight to `round_rows`


class Multiplier:
    """This one widens the operands again. It gains no speed, but shows the same error on any hardware."""

    def __init__(self, ops: Ops, dtype: torch.dtype, operands: torch.dtype) -> None:
        self.input_dtype = self.weight_dtype = operands
        self._ops = ops
        self._dtype = dtype

    def product(self, weight: ScaledRows, bias: Tensor | None) -> Product:
        wide = torch.float32 if self._dtype == torch.float16 else self._dtype  # the unscaled sums overflow float16
        unscaled = linear(weight.values.to(wide))
        scales = weight.scales.T
        shift = 0 if bias is None else bias
        return lambda x: (unscaled(x.values.to(wide)) * x.scales * scales + shift).to(self._dtype)

    def inner_product(self, weight: ScaledRows) -> InnerProduct:
        return self.product(weight, None)

    def gated_product(self, weight: ScaledRows) -> tuple[InnerProduct, Step]:
        """With the step that is left for `round_rows`."""
        both = self.product(weight, None)
        return lambda x: self._ops.swiglu(both(x)), Step.NONE


class _Fp8OnGpu(Multiplier):
    def product(self, weight: ScaledRows, bias: Tensor | None) -> Product:
        scales = weight.scales.T.contiguous()
        bias = None if bias is None else bias.to(self._dtype)
        multiply = partial(torch._scaled_mm, bias=bias, out_dtype=self._dtype, use_fast_accum=True)
        return lambda x: multiply(x.values, weight.values.T, x.scales, scales)

    def gated_product(self, weight: ScaledRows) -> tuple[InnerProduct, Step]:
        if self._ops is not TRITON or not suits_descriptors(weight.values):
            return super().gated_product(weight)
        return partial(gated_product_triton, weight=_alternating(weight), dtype=self._dtype), Step.NONE


class _Int8OnGpu(Multiplier):
    def product(self, weight: ScaledRows, bias: Tensor | None, gated: bool = False) -> Product:
        tile = tile_for(weight.values.device)
        return partial(int8_product_triton, weight=weight, bias=bias, dtype=self._dtype, gated=gated, tile=tile)

    def gated_product(self, weight: ScaledRows) -> tuple[InnerProduct, Step]:
        return self.product(_alternating(weight), None, gated=True), Step.NONE


class _Int8OnCpu(Multiplier):
    """oneDNN applies the weight's scales. It takes just one for the input, so the rows' are left to the next pass."""

    def __init__(self, ops: Ops, dtype: torch.dtype, operands: torch.dtype) -> None:
        super().__init__(ops, dtype, operands)
        self.input_dtype = torch.uint8

    def product(self, weight: ScaledRows, bias: Tensor | None) -> Product:
        unscaled = self.inner_product(weight)
        return lambda x: self._ops.rescale(unscaled(x), bias).to(self._dtype)

    def inner_product(self, weight: ScaledRows) -> Callable[[ScaledRows], ScaledRows]:
        product = onednn.int8_linear(weight, self._dtype)
        return lambda x: ScaledRows(product(x.values), x.scales)

    def gated_product(self, weight: ScaledRows) -> tuple[InnerProduct, Step]:
        return self.inner_product(weight), Step.SWIGLU


def fp8_multiplier(ops: Ops, device: torch.device, dtype: torch.dtype) -> Multiplier:
    return (_Fp8OnGpu if device.type == "cuda" else Multiplier)(ops, dtype, FP8)


def int8_multiplier(ops: Ops, device: torch.device, dtype: torch.dtype) -> Multiplier:
    if ops is TRITON and torch.cuda.get_device_capability(device) >= (8, 0):
        return _Int8OnGpu(ops, dtype, torch.int8)
    if device.type == "cuda":
        _notice_no_gain("Triton and an Ampere or later GPU")
    elif not onednn.has_int8_instructions():
        _notice_no_gain("an x86 CPU with VNNI or AMX")
    elif onednn.int8_works(dtype):
        return _Int8OnCpu(ops, dtype, torch.int8)
    return Multiplier(ops, dtype, torch.int8)


def _notice_no_gain(needs: str) -> None:
    notice("int8", f"int8 is faster only with {needs}. Here it is slower as well as less exact: leave it off.")


def _alternating(weight: ScaledRows) -> ScaledRows:
    return ScaledRows(*map(alternating, weight))
