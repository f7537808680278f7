"""How much memory each cache may take. It is settled once, before any cache exists."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from ..base.devices import Placement
from ..settings import Settings


class Budgets(NamedTuple):
    """In bytes."""

    gpu: int
    host: int
    outlines: int
    worker_gpu: int | None = None  # for each of vLLM's workers; None leaves it to the worker
    worker_host: int = 0


def choose_budgets(settings: Settings, placement: Placement, weight_bytes: int) -> Budgets:
    gpu, host = settings.gpu_cache_bytes, settings.host_cache_bytes
    host = default_host_bytes() if host is None else host
    outlines = host // 8
    host -= outlines
    if settings.backend == "native":
        return Budgets(default_gpu_bytes(placement, weight_bytes) if gpu is None else gpu, host, outlines)
    # The workers of two engines score from caches of their own, so this process keeps only half of the host's.
    workers = 2 * (settings.tensor_parallel_size or 1)
    return Budgets(0, host // 2, outlines, None if gpu is None else gpu // 2, host // 2 // workers)


def default_gpu_bytes(placement: Placement, weight_bytes: int) -> int:
    """Half of what the weights leave, so that batches and other tenants have room."""
    return max(torch.cuda.mem_get_info(placement.device)[0] - weight_bytes, 0) // 2 if placement.on_gpu else 0


def default_host_bytes() -> int:
    available: int = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # psutil reports the machine's memory, not a container's limit
        available = min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return available // 4
