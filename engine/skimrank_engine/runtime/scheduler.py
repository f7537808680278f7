"""The one thread that uses the device. It merges waiting jobs into batches, and never waits for more to come."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch

from ..base.devices import Placement
from ..errors import SkimrankError

T = TypeVar("T")
R = TypeVar("R")

# Once this event is set, the waiting jobs of the request in whose context it lies are dropped.
ABANDONED: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


class StoppedError(SkimrankError):
    """The worker was closed or has died. A stage raises it to say that no later batch can run either."""


@dataclass(frozen=True, eq=False)
class Stage(Generic[T, R]):
    """A kind of work whose items can share a batch.

    `launch` queues a batch on the device and returns a function that waits for one result an item.
    """

    name: str
    budget: int  # tokens a batch
    launch: Callable[[Sequence[T]], Callable[[], Sequence[R]]]


class BatchRecord(NamedTuple):
    stage: str
    tokens: int
    waits: list[float]  # the seconds that each of its jobs was queued
    seconds: float  # that the worker spent launching it and waiting for it


@dataclass
class _Job:
    items: Sequence[Any]
    tokens: int
    abandoned: threading.Event | None
    future: Future[Sequence[Any]] = field(default_factory=Future)
    submitted: float = field(default_factory=time.perf_counter)


@dataclass
class _Batch:
    stage: Stage[Any, Any]
    jobs: list[_Job]
    taken: float = field(default_factory=time.perf_counter)
    seconds: float = 0.0
    finish: Callable[[], Sequence[Any]] | None = None  # None if it was settled at its launch


_CALLS: Stage[Callable[[], Any], Any] = Stage("call", 0, lambda functions: [function() for function in functions].copy)


class Scheduler:
    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._lanes: dict[Stage[Any, Any], deque[_Job]] = {}
        # Each stage's seconds of the device. An idle stage saves none up: it comes back no earlier than `_clock`.
        self._spent: WeakKeyDictionary[Stage[Any, Any], float] = WeakKeyDictionary()
        self._clock = 0.0
        self._changed = threading.Condition()
        self._unfinished: set[Future[Sequence[Any]]] = set()
        self.stopped: str | None = None  # why it takes no more jobs
        self.on_batch: Callable[[BatchRecord], object] | None = None  # called on the worker's thread
        self._thread = threading.Thread(target=self._serve, name="skimrank-device", daemon=True)
        self._thread.start()

    @property
    def jobs(self) -> int:
        """How many are queued or running."""
        return len(self._unfinished)

    def submit(self, stage: Stage[T, R], items: Sequence[T], tokens: int) -> Future[Sequence[R]]:
        """A job is never split to fill a batch, so a lone request gets the same batches, and scores, every time."""
        job = _Job(items, tokens, ABANDONED.get())
        with self._changed:
            if self.stopped:
                raise StoppedError(self.stopped)
            self._unfinished.add(job.future)
            job.future.add_done_callback(self._unfinished.discard)
            if stage not in self._lanes:
                self._spent[stage] = max(self._spent.get(stage, 0.0), self._clock)
            self._lanes.setdefault(stage, deque()).append(job)
            self._changed.notify()
        return job.future

    def call(self, function: Callable[[], R]) -> R:
        result: R = self.submit(_CALLS, [function], 1).result()[0]
        return result

    def close(self) -> None:
        """Finishes the jobs that are waiting."""
        with self._changed:
            self.stopped = self.stopped or "the reranker is closed"
            self._changed.notify()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _serve(self) -> None:
        try:
            if self._placement.on_gpu:
                torch.cuda.set_device(self._placement.device)
            running: _Batch | None = None
            with torch.inference_mode():
                while running or self._wait():
                    running = self._step(running)
        except BaseException as error:
            self._die(error)

    def _die(self, cause: BaseException) -> None:
        with self._changed:
            self.stopped = f"the device's worker died of {type(cause).__name__}; load the model again"
            self._lanes.clear()
        for future in self._unfinished.copy():
            error = StoppedError(self.stopped)
            error.__cause__ = cause
            with suppress(InvalidStateError):  # its owner has just cancelled it
                future.set_exception(error)

    def _wait(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._lanes or self.stopped)
            return bool(self._lanes)

    def _step(self, previous: _Batch | None) -> _Batch | None:
        """On a GPU the next batch is packed and queued before the previous one's results are awaited."""
        if batch := self._take():
            self._charged(self._launch, batch)
        if not self._placement.on_gpu:
            previous, batch = batch, None
        if previous:
            self._charged(self._collect, previous)
            if self.on_batch and previous.jobs:
                tokens = sum(job.tokens for job in previous.jobs)
                waits = [previous.taken - job.submitted for job in previous.jobs]
                self.on_batch(BatchRecord(previous.stage.name, tokens, waits, previous.seconds))
        return batch

    def _take(self) -> _Batch | None:
        """From the stage that has had the least time, so that encoding cannot starve queries."""
        with self._changed:
            if not self._lanes:
                return None
            stage = min(self._lanes, key=self._spent.__getitem__)
            lane, self._clock = self._lanes[stage], self._spent[stage]
            jobs: list[_Job] = []
            tokens = 0
            while lane and (not jobs or tokens + lane[0].tokens <= stage.budget):
                job = lane.popleft()
                if not job.future.set_running_or_notify_cancel():
                    continue
                if job.abandoned and job.abandoned.is_set():
                    job.future.set_exception(CancelledError())
                    continue
                jobs.append(job)
                tokens += job.tokens
            if not lane:
                del self._lanes[stage]
            return _Batch(stage, jobs)

    def _charged(self, work: Callable[[_Batch], None], batch: _Batch) -> None:
        """The wait for a batch counts against its own stage, not against the one that was launched meanwhile."""
        started = time.perf_counter()
        work(batch)
        seconds = time.perf_counter() - started
        batch.seconds += seconds
        with self._changed:
            self._spent[batch.stage] += seconds

    def _launch(self, batch: _Batch) -> None:
        if not batch.jobs:
            return
        try:
            batch.finish = batch.stage.launch([item for job in batch.jobs for item in job.items])
        except Exception as error:
            failure = _released(error)
        else:
            return
        self._recover(batch, failure)

    def _collect(self, batch: _Batch) -> None:
        if not batch.finish:
            return
        try:
            results = batch.finish()
        except Exception as error:
            failure = _released(error)
        else:
            first = 0
            for job in batch.jobs:
                job.future.set_result(results[first : first + len(job.items)])
                first += len(job.items)
            return
        batch.finish = None  # it holds the failed batch's tensors
        self._recover(batch, failure)

    def _recover(self, batch: _Batch, failure: Exception) -> None:
        """Each job runs alone, so that a bad one fails no other; and in halves, if memory ran out."""
        if isinstance(failure, StoppedError):
            raise failure
        if self._placement.on_gpu:
            # After an illegal access or a failed kernel every CUDA call raises, and this one ends the worker.
            # Waiting for the whole card would also raise while another reranker is capturing a graph.
            torch.cuda.current_stream(self._placement.device).synchronize()
        for job in batch.jobs:
            try:
                job.future.set_result(_alone(batch.stage, job.items, failure if len(batch.jobs) == 1 else None))
            except StoppedError:
                raise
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
