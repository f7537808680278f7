"""How numbers are multiplied and stored. Whatever is in here can move a score, and so is part of its keys."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch

from skimrank_kernels import Ops
from skimrank_kernels.products import PlainProducts, Products
from skimrank_kernels.scaled_products import Fp8Products, Int8Products

from ..errors import SkimrankError
from ..settings import Form, Settings
from .devices import Placement

Operands: TypeAlias = Literal["plain", "fp8", "int8"]

PRODUCTS: dict[Operands, Callable[[Ops, torch.device, torch.dtype], Products]] = {
    "plain": lambda ops, _, dtype: PlainProducts(ops, dtype),
    "fp8": Fp8Products,
    "int8": Int8Products,
}


@dataclass(frozen=True)
class Numerics:
    dtype: str
    products: Operands  # the decoder's; plain ones are in `dtype`
    visual_tokens: Form  # as they are stored

    @property
    def tower_products(self) -> Operands:
        return "int8" if self.products == "int8" else "plain"


def choose_numerics(settings: Settings, placement: Placement) -> Numerics:
    if settings.fp8 and placement.on_gpu:
        has_fp8 = torch.cuda.get_device_capability(placement.device) >= (8, 9)
        if not has_fp8 or placement.dtype != torch.bfloat16:
            raise SkimrankError("fp8 needs an Ada, Hopper or later GPU, and dtype bfloat16")
    products: Operands = "fp8" if settings.fp8 else "int8" if settings.int8 else "plain"
    return Numerics(placement.dtype_name, products, settings.visual_tokens)
