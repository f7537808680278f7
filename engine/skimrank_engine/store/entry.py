"""Derived tensors, and the safetensors files that hold them."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from io import BytesIO
from typing import Literal, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimrank_kernels.sequences import Prefix

from .records import Blob

# How a cache treats an entry. A spare one is large for what it saves, and takes the room that the usual ones leave.
# A passing one is wanted only to derive another, and must push nothing out.
Priority: TypeAlias = Literal["usual", "spare", "passing"]

_DTYPES = {"F32": torch.float32, "BF16": torch.bfloat16, "F16": torch.float16, "I8": torch.int8, "U8": torch.uint8}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


@dataclass(slots=True, eq=False)
class Entry:
    """A sheet's visual tokens, or a window's prefix."""

    key: str
    source: str
    values: Tensor
    scales: Tensor | None = None  # for int8 values: one for each vector along the last axis
    detail: NDArray[np.float32] | None = None  # for each visual token; it stays on the host
    priority: Priority = "usual"
    arrival: torch.cuda.Event | None = None  # if its tensors may still be on their way from the GPU
    _prefix: Prefix | None = field(default=None, init=False)

    @property
    def tensors(self) -> list[Tensor]:
        return [self.values] if self.scales is None else [self.values, self.scales]

    @property
    def prefix(self) -> Prefix:
        """As the kernels take it."""
        if self._prefix is None:
            self._prefix = Prefix(self.values, self.scales)
        return self._prefix

    def blob(self, kept: bool) -> Blob:
        return Blob(self.key, self.source, self.file_parts(), kept, is_code=self.values.dtype == torch.uint8)

    def with_tensors(self, values: Tensor, scales: Tensor | None = None) -> "Entry":
        return Entry(self.key, self.source, values, scales, self.detail, self.priority)

    def file_parts(self) -> list[memoryview]:
        """The header, then the tensors' own memory. The safetensors library would copy them twice, under the GIL."""
        if self.arrival:
            self.arrival.synchronize()
        named = dict(zip(("values", "scales"), self.tensors, strict=False))
        if self.detail is not None:
            named["detail"] = torch.from_numpy(self.detail)
        header = {}
        parts = []
        end = 0
        for name, tensor in sorted(named.items(), key=lambda item: -item[1].itemsize):  # so that each is aligned
            offsets = [end, end := end + tensor.nbytes]
            header[name] = {"dtype": _DTYPE_NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": offsets}
            parts.append(_memory(tensor))
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        return [memoryview(len(text).to_bytes(8, "little") + text), *parts]

    @classmethod
    def from_bytes(cls, key: str, source: str, data: bytes | memoryview, pinned: bool = False) -> "Entry":
        return cls.read(key, source, len(data), pinned, BytesIO(data).readinto)

    @classmethod
    def read(cls, key: str, source: str, size: int, pinned: bool, fill: Callable[[memoryview], object]) -> "Entry":
        """`fill` gives the next bytes of a file of this size, straight into their place. Raises ValueError."""
        fill(length := memoryview(bytearray(8)))
        if (header_size := int.from_bytes(length, "little")) > size - 8:
            raise ValueError("the header is longer than the file")
        fill(text := memoryview(bytearray(header_size)))
        named = {}
        for name, dtype, shape in _described(bytes(text), size - 8 - header_size):
            named[name] = torch.empty(shape, dtype=dtype, pin_memory=pinned and name != "detail")
            fill(_memory(named[name]))
        detail = named["detail"].numpy() if "detail" in named else None
        return cls(key, source, named["values"], named.get("scales"), detail)


@lru_cache(1024)  # documents come in few lengths
def _described(header: bytes, data_size: int) -> list[tuple[str, torch.dtype, Sequence[int]]]:
    """In the file's order. The header is not yet checked against its checksum, so it must not size an allocation."""
    try:
        fields = sorted(json.loads(header).items(), key=lambda item: item[1]["data_offsets"])
        tensors = [(name, _DTYPES[own["dtype"]], own["shape"]) for name, own in fields]
        sizes = [dtype.itemsize * math.prod(shape) for _, dtype, shape in tensors]
        if sum(sizes) == data_size and min(sizes) >= 0 and "values" in dict(fields):
            return tensors
    except (LookupError, TypeError, AttributeError):
        pass
    raise ValueError("the header does not describe the file")


def _memory(tensor: Tensor) -> memoryview:
    return tensor.reshape(-1).view(torch.uint8).numpy().data
