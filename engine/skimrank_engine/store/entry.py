from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True, slots=True)
class Entry:
    """A sheet's visual tokens, or a window's prefix."""

    key: str
    source: str
    values: Tensor
    scales: Tensor | None = None  # for int8 values: one for each vector along the last axis
    detail: NDArray[np.float32] | None = None  # for each visual token; it stays on the host

    @property
    def tensors(self) -> list[Tensor]:
        return [self.values] if self.scales is None else [self.values, self.scales]

    def with_tensors(self, values: Tensor, scales: Tensor | None = None) -> "Entry":
        return Entry(self.key, self.source, values, scales, self.detail)

    def to_bytes(self) -> bytes:
        named = dict(zip(("values", "scales"), self.tensors, strict=False))
        return safetensors.torch.save(
            named if self.detail is None else named | {"detail": torch.from_numpy(self.detail)}
        )

    @classmethod
    def from_bytes(cls, key: str, source: str, data: bytes) -> "Entry":
        named = safetensors.torch.load(data)
        return cls(
            key, source, named["values"], named.get("scales"), named["detail"].numpy() if "detail" in named else None
        )
