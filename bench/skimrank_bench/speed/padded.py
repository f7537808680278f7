"""Peers that pad their batches: sorted by length, at whichever batch size is fastest."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import Tensor

from skimrank_engine.base.devices import Placement

from ..flops import Cost
from .job import BareJob
from .rows import Row
from .timing import Stopwatch, clocked

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

_SIZES = (1, 2, 4, 8, 12, 16, 25, 34, 50, 64, 100, 128, 256)
# The search ends at a size that takes this many times as long as the best so far.
_CLEARLY_SLOWER = 1.25


class Peer(Protocol[T_contra]):
    @property
    def cost(self) -> Cost | None: ...

    def length(self, item: T_contra) -> int: ...

    def collate(self, items: Sequence[T_contra]) -> Any:
        """A batch on the device. This is left out of the forward time."""

    def forward(self, batches: Sequence[Any]) -> list[Tensor]:
        """Of all of a query's batches: one score an item."""


class Runner(Generic[T]):
    def __init__(self, job: BareJob, peer: Peer[T], flops: Callable[[T], float] | None = None) -> None:
        """`flops` are those of an item, where the peer does not run all of its tokens."""
        self._job = job
        self._peer = peer
        self._flops = flops or (lambda item: peer.cost.true_flops(peer.length(item)) if peer.cost else 0)

    def measure(self, row: Row, warm_up: Sequence[T], timed: Sequence[Sequence[T]]) -> list[list[float]]:
        """Fills in the row, and returns each request's scores."""
        job, peer, watch = self._job, self._peer, Stopwatch(self._job.placement)
        # Real lists differ, and a size that suits one may pad another badly.
        uneven = max(timed, key=self._padding)
        tried = [warm_up, uneven] if self._padding(uneven) > 1.1 * self._padding(warm_up) else [warm_up]
        row.batch_size = size = best_batch_size(
            job, row.system, len(warm_up), lambda size, trial: [self.score(items, size, trial) for items in tried]
        )
        outcomes = [clocked(partial(self.score, items, size, watch)) for items in timed]
        padded = sum(
            len(batch) * self._flops(items[batch[0]]) for items in timed for batch in self._batches(items, size)
        )
        row.set_cost(peer.cost, [peer.length(item) for items in timed for item in items], job.workload.pairs)
        row.set_forward(watch.seconds(), padded, job.workload.pairs)
        row.set_wall([seconds for _, seconds in outcomes], job.workload.pairs)
        return [scores for scores, _ in outcomes]

    def _padding(self, items: Sequence[T]) -> float:
        """How many times their own tokens they would take in one batch."""
        lengths = list(map(self._peer.length, items))
        return max(lengths) * len(lengths) / sum(lengths)

    def _batches(self, items: Sequence[T], size: int) -> list[list[int]]:
        order = sorted(range(len(items)), key=lambda index: -self._peer.length(items[index]))
        return [order[first : first + size] for first in range(0, len(order), size)]

    def score(self, items: Sequence[T], size: int, watch: Stopwatch) -> list[float]:
        groups = self._batches(items, size)
        batches = [self._peer.collate([items[index] for index in group]) for group in groups]
        with watch:
            outputs = self._peer.forward(batches)
        scores = dict(zip((index for group in groups for index in group), torch.cat(outputs).tolist(), strict=True))
        return [scores[index] for index in range(len(items))]


def best_batch_size(job: BareJob, system: str, count: int, run: Callable[[int, Stopwatch], object]) -> int:
    """`run` does `count` items at a batch size. A later round only warms up at the size that the first one found."""
    found = job.batch_sizes.get(system)
    sizes = [found] if found else job.plan.batch_sizes or batch_sizes(count)
    job.batch_sizes[system] = fastest_size(job.placement, sizes, run)
    return job.batch_sizes[system]


def batch_sizes(count: int) -> list[int]:
    """Those that cut so many items evenly."""
    return sorted({math.ceil(count / math.ceil(count / size)) for size in _SIZES})


def fastest_size(placement: Placement, sizes: Sequence[int], run: Callable[[int, Stopwatch], object]) -> int:
    """Each size's first run is a warm-up."""
    times: dict[int, float] = {}
    for size in sorted(sizes):
        watches = [Stopwatch(placement) for _ in range(3 if placement.on_gpu else 2)]
        try:
            for watch in watches[: 1 if len(sizes) == 1 else None]:
                run(size, watch)
        except torch.OutOfMemoryError:
            if not times:
                raise
            break
        times[size] = min(watch.seconds() for watch in watches[1:])
        if times[size] > _CLEARLY_SLOWER * min(times.values()):
            break
    return min(times, key=times.__getitem__)
