from dataclasses import dataclass
from pathlib import Path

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
    passing: bool = False  # wanted only to derive another entry, so it must push nothing out of a cache

    @property
    def tensors(self) -> list[Tensor]:
        return [self.values] if self.scales is None else [self.values, self.scales]

    def with_tensors(self, values: Tensor, scales: Tensor | None = None) -> "Entry":
        return Entry(self.key, self.source, values, scales, self.detail, self.passing)

    def to_bytes(self) -> bytes:
        named = dict(zip(("values", "scales"), self.tensors, strict=False))
        return safetensors.torch.save(
            named if self.detail is None else named | {"detail": torch.from_numpy(self.detail)}
        )

    @classmethod
    def from_bytes(cls, key: str, source: str, data: bytes) -> "Entry":
        return cls._from_named(key, source, safetensors.torch.load(data))

    @classmethod
    def mapped(cls, key: str, source: str, path: Path) -> "Entry":
        """Its tensors lie in the file's pages until they are copied."""
        return cls._from_named(key, source, safetensors.torch.load_file(path))

    @classmethod
    def _from_named(cls, key: str, source: str, named: dict[str, Tensor]) -> "Entry":
        detail = named["detail"].numpy().copy() if "detail" in named else None
        return cls(key, source, named["values"], named.get("scales"), detail)

    def copied(self, pinned: bool) -> "Entry":
        copies = [torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=pinned) for tensor in self.tensors]
        for copy, tensor in zip(copies, self.tensors, strict=True):
            # torch would start a team of threads for each reader, and those slow the team that is computing.
            np.copyto(copy.view(torch.uint8).numpy(), tensor.view(torch.uint8).numpy())
        return self.with_tensors(*copies)
