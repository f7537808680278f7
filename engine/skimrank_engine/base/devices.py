"""Choosing where to compute, and in what precision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from skimrank_kernels.language import HAS_TRITON

from ..errors import SkimrankError, blame
from ..settings import Dtype
from .cuda import copy_streams, require_c_compiler


class Download(NamedTuple):
    copies: Sequence[torch.Tensor]
    done: torch.cuda.Event | None

    def wait(self) -> Sequence[torch.Tensor]:
        """For these copies, and for nothing that was queued later."""
        if self.done:
            self.done.synchronize()
        return self.copies


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def residual_dtype(self) -> torch.dtype:
        """A CPU adds in float32 anyway, so there the residual stream keeps that accuracy for free."""
        return self.dtype if self.on_gpu else torch.float32

    def put(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.device, self.dtype, copy=True, memory_format=torch.contiguous_format)

    def upload(self, tensor: torch.Tensor) -> torch.Tensor:
        """From pinned memory the copy does not wait for the kernels that are already queued."""
        return tensor.pin_memory().to(self.device, non_blocking=True) if self.on_gpu else tensor

    def download(self, tensors: Sequence[torch.Tensor]) -> Download:
        """Queues copies to the host, which run beside the next batch."""
        if not self.on_gpu:
            return Download(tensors, None)
        stream = copy_streams(self.device).down
        stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.inference_mode(), torch.cuda.stream(stream):
            copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
            for tensor in tensors:
                tensor.record_stream(stream)  # its memory is not reused before it has been copied
        return Download(copies, stream.record_event())


def choose_placement(device: str | None, dtype: Dtype | None) -> Placement:
    with blame(f"device {device!r}", RuntimeError):
        chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if chosen.type == "cuda":
        if (chosen.index or 0) >= torch.cuda.device_count():
            raise SkimrankError(f"device {device!r}: this machine has {torch.cuda.device_count()} CUDA devices")
        chosen = torch.device("cuda", torch.cuda.current_device() if chosen.index is None else chosen.index)
        if HAS_TRITON:
            require_c_compiler()
    elif chosen.type != "cpu":
        raise SkimrankError(f"device {device!r}: only cpu and cuda are supported")
    return Placement(chosen, getattr(torch, dtype or ("bfloat16" if _multiplies_bfloat16(chosen) else "float32")))


def _multiplies_bfloat16(device: torch.device) -> bool:
    """In hardware: emulated, bfloat16 is slower than float32. float16 is never the default, as it can overflow."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))
