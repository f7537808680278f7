"""What an engine is and what it has done, as plain values that can be sent to another process."""

import threading
from bisect import bisect_left
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

from ..runtime.scheduler import BatchRecord
from ..store.hits import DiskFigures

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_TOKENS = tuple(4**power for power in range(2, 9))


@dataclass(frozen=True)
class Facts:
    dtype: str
    pair_tokens: int
    batch_tokens: int
    reads_images: bool
    commit: str | None  # of the model on the hub; None for a plain folder
    adapter_commit: str | None
    shards: int | None = None  # None in one process


class Histogram:
    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)  # of the values up to each bound, and then of those past the last
        self.total = 0.0

    def add(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class StageTally:
    def __init__(self) -> None:
        self.waits = Histogram(SECONDS)  # of jobs
        self.seconds = Histogram(SECONDS)  # of batches
        self.tokens = Histogram(_TOKENS)  # of batches


@dataclass(frozen=True)
class Activity:
    """Of one process, since it started."""

    jobs: int  # queued or on the device now
    cache_hits: dict[str, int]  # by tier
    cache_misses: int
    cache_bytes: dict[str, int]  # by tier
    stages: dict[str, StageTally]
    disk: DiskFigures | None  # None where the store has no folder, or cannot be read


class Tallies:
    """The device's worker adds to them while other threads read."""

    def __init__(self) -> None:
        self._stages: dict[str, StageTally] = {}
        self._lock = threading.Lock()

    def add(self, batch: BatchRecord) -> None:
        with self._lock:
            if batch.stage not in self._stages:
                self._stages[batch.stage] = StageTally()
            tally = self._stages[batch.stage]
            tally.seconds.add(batch.seconds)
            tally.tokens.add(batch.tokens)
            for seconds in batch.waits:
                tally.waits.add(seconds)

    def read(self) -> dict[str, StageTally]:
        with self._lock:
            return deepcopy(self._stages)
