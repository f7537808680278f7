"""How numbers are multiplied and stored. Whatever is in here can move a score, and so is part of its keys."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch

from ..errors import SkimrankError
from ..settings import Form, Settings
from .devices import Placement

Products: TypeAlias = Literal["plain", "fp8"]


@dataclass(frozen=True)
class Numerics:
    dtype: str
    products: Products  # the decoder's; plain ones are in `dtype`
    visual_tokens: Form  # as they are stored


def choose_numerics(settings: Settings, placement: Placement) -> Numerics:
    if settings.fp8 and placement.on_gpu:
        has_fp8 = torch.cuda.get_device_capability(placement.device) >= (8, 9)
        if not has_fp8 or placement.dtype != torch.bfloat16:
            raise SkimrankError("fp8 needs an Ada, Hopper or later GPU, and dtype bfloat16")
    return Numerics(placement.dtype_name, "fp8" if settings.fp8 else "plain", settings.visual_tokens)
