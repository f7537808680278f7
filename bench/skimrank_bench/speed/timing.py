"""Clocks and gauges."""

import ctypes
import gc
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import torch

from skimrank_engine.base.devices import Placement

R = TypeVar("R")


class Stopwatch:
    """Adds up the device's time in each `with` block: by CUDA events on a GPU, and by the clock on a CPU."""

    def __init__(self, placement: Placement) -> None:
        self._on_gpu = placement.on_gpu
        self._events: list[torch.cuda.Event] = []
        self._times: list[float] = []

    def __enter__(self) -> None:
        self._mark()

    def __exit__(self, *_: object) -> None:
        self._mark()

    def seconds(self) -> float:
        if not self._events:
            return sum(self._times[1::2]) - sum(self._times[::2])
        self._events[-1].synchronize()
        spans = zip(self._events[::2], self._events[1::2], strict=True)
        return float(sum(start.elapsed_time(end) for start, end in spans)) / 1e3

    def _mark(self) -> None:
        if self._on_gpu:
            self._events.append(torch.cuda.Event(enable_timing=True))
            self._events[-1].record()
        else:
            self._times.append(time.perf_counter())


def clocked(function: Callable[[], R]) -> tuple[R, float]:
    """The result, which must be on the host, and the seconds by wall clock."""
    started = time.perf_counter()
    return function(), time.perf_counter() - started


def in_own_thread(placement: Placement, function: Callable[[], R]) -> R:
    """A thread's OpenMP team ends with it. Left on the main thread, a team would slow skimrank's device thread."""

    def run() -> R:
        if placement.on_gpu:
            torch.cuda.set_device(placement.device)
        with torch.no_grad():
            return function()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


def release_memory(placement: Placement) -> None:
    """Gives back what earlier rows freed."""
    gc.collect()
    if placement.on_gpu:
        torch.cuda.empty_cache()
    with suppress(OSError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)


@contextmanager
def peak_memory(placement: Placement) -> Iterator[Callable[[], int | None]]:
    """Since the block began: torch's allocations on a GPU, or the whole process's resident memory on Linux."""
    release_memory(placement)
    if placement.on_gpu:
        torch.cuda.reset_peak_memory_stats(placement.device)
        yield lambda: torch.cuda.max_memory_allocated(placement.device)
        return
    was_reset = False
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        was_reset = True
    yield lambda: resident_peak() if was_reset else None


def resident_peak() -> int:
    """In bytes, on Linux. getrusage's would start at that of the process that launched this one."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10
