"""The one thread that uses the device. It merges waiting jobs into batches, and never waits for more to come."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import torch

from .devices import Placement
from .errors import SkimrankError

T = TypeVar("T")
R = TypeVar("R")

# Once this event is set, the waiting jobs of the request in whose context it lies are dropped.
ABANDONED: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


@dataclass(frozen=True, eq=False)
class Stage(Generic[T, R]):
    """A kind of work whose items can share a batch.

    `launch` queues a batch on the device and returns a function that waits for one result an item.
    """

    name: str
    budget: int  # tokens a batch
    launch: Callable[[Sequence[T]], Callable[[], Sequence[R]]]


@dataclass
class _Job:
    items: Sequence[Any]
    tokens: int
    abandoned: threading.Event | None
    future: Future[Sequence[Any]] = field(default_factory=Future)


@dataclass
class _Lane:
    spent: float  # seconds of the device, counted from the other lanes' when this one opened
    jobs: deque[_Job] = field(default_factory=deque)


_CALLS: Stage[Callable[[], Any], Any] = Stage("call", 0, lambda functions: [function() for function in functions].copy)


class Scheduler:
    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._lanes: dict[Stage[Any, Any], _Lane] = {}
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="skimrank-device", daemon=True)
        self._thread.start()

    def submit(self, stage: Stage[T, R], items: Sequence[T], tokens: int) -> Future[Sequence[R]]:
        """A job is never split to fill a batch, so a lone request gets the same batches, and scores, every time."""
        job = _Job(items, tokens, ABANDONED.get())
        with self._changed:
            if self._closed:
                raise SkimrankError("the reranker is closed")
            if stage not in self._lanes:
                self._lanes[stage] = _Lane(min((lane.spent for lane in self._lanes.values()), default=0.0))
            self._lanes[stage].jobs.append(job)
            self._changed.notify()
        return job.future

    def call(self, function: Callable[[], R]) -> R:
        result: R = self.submit(_CALLS, [function], 1).result()[0]
        return result

    def close(self) -> None:
        """Finishes the jobs that are waiting."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _serve(self) -> None:
        if self._placement.on_gpu:
            torch.cuda.set_device(self._placement.device)
        collect: Callable[[], None] | None = None
        with torch.inference_mode():
            while collect or self._wait():
                collect = self._step(collect)

    def _wait(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._lanes or self._closed)
            return bool(self._lanes)

    def _step(self, previous: Callable[[], None] | None) -> Callable[[], None] | None:
        """On a GPU the next batch is packed and queued before the previous one's results are awaited."""
        started, collect = time.perf_counter(), None
        if taken := self._take():
            stage, lane, jobs = taken
            collect = self._launch(stage, jobs) if jobs else None
        if collect and not self._placement.on_gpu:
            previous, collect = collect, None
        if previous:
            previous()
        if taken:
            self._account(stage, lane, time.perf_counter() - started)
        return collect

    def _take(self) -> tuple[Stage[Any, Any], _Lane, list[_Job]] | None:
        """From the stage that has had the least time, so that encoding cannot starve queries."""
        with self._changed:
            if not self._lanes:
                return None
            stage, lane = min(self._lanes.items(), key=lambda item: item[1].spent)
            jobs: list[_Job] = []
            tokens = 0
            while lane.jobs and (not jobs or tokens + lane.jobs[0].tokens <= stage.budget):
                job = lane.jobs.popleft()
                if not job.future.set_running_or_notify_cancel():
                    continue
                if job.abandoned and job.abandoned.is_set():
                    job.future.set_exception(CancelledError())
                    continue
                jobs.append(job)
                tokens += job.tokens
            return stage, lane, jobs

    def _account(self, stage: Stage[Any, Any], lane: _Lane, seconds: float) -> None:
        with self._changed:
            lane.spent += seconds
            if not lane.jobs:
                del self._lanes[stage]

    def _launch(self, stage: Stage[Any, Any], jobs: list[_Job]) -> Callable[[], None] | None:
        try:
            finish = stage.launch([item for job in jobs for item in job.items])
        except Exception as error:
            failure = _released(error)
        else:
            return lambda: self._collect(stage, jobs, finish)
        self._recover(stage, jobs, failure)
        return None

    def _collect(self, stage: Stage[Any, Any], jobs: list[_Job], finish: Callable[[], Sequence[Any]]) -> None:
        try:
            results = finish()
        except Exception as error:
            failure = _released(error)
        else:
            first = 0
            for job in jobs:
                job.future.set_result(results[first : first + len(job.items)])
                first += len(job.items)
            return
        self._recover(stage, jobs, failure)

    def _recover(self, stage: Stage[Any, Any], jobs: list[_Job], failure: Exception) -> None:
        """Each job runs alone, so that a bad one fails no other; and in halves, if memory ran out."""
        for job in jobs:
            try:
                job.future.set_result(_alone(stage, job.items, failure if len(jobs) == 1 else None))
            except Exception as error:
                job.future.set_exception(error)


def _alone(stage: Stage[T, R], items: Sequence[T], failure: Exception | None = None) -> Sequence[R]:
    if failure is None:
        try:
            return stage.launch(items)()
        except Exception as error:
            failure = _released(error)
    if not _is_out_of_memory(failure) or len(items) == 1:
        raise failure
    middle = len(items) // 2
    return [*_alone(stage, items[:middle]), *_alone(stage, items[middle:])]


def _is_out_of_memory(error: Exception) -> bool:
    # torch's CPU allocator raises a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "DefaultCPUAllocator" in str(error)


def _released(error: Exception) -> Exception:
    """A traceback keeps the failed batch's tensors alive."""
    return error.with_traceback(None) if _is_out_of_memory(error) else error
