"""Worker processes: for PDFium always, and for all rendering in bulk, where threads would queue for the GIL."""

import atexit
import os
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from ..errors import SkimrankError
from . import worker_process
from .worker_process import CrashError, WorkerProcess

R = TypeVar("R")

WORKERS = min(os.cpu_count() or 1, 8)
TIMEOUT_SECONDS = 120

_idle: list[WorkerProcess] = []
_running: set[WorkerProcess] = set()
_slots = threading.Semaphore(WORKERS)
# A fork waits for it, so that the child knows of every pipe that it must close.
_changing = threading.RLock()


def in_worker(function: Callable[..., R], *arguments: object) -> R:
    """Each call has a process to itself, so a file that crashes or hangs it harms no other call."""
    if worker_process.is_worker:
        return function(*arguments)
    with _slots:
        try:
            return _call(_take_idle(), function, arguments)
        except CrashError:
            # The process may have been killed while idle, through no fault of this file.
            try:
                return _call(_start(), function, arguments)
            except CrashError as error:
                raise SkimrankError("the renderer crashed on this file") from error


def outcomes(function: Callable[..., R], calls: Sequence[Sequence[object]], bulk: bool) -> list[R | SkimrankError]:
    """Each call's result or its error. In `bulk` they share one trip to a worker."""
    if bulk and calls:
        try:
            return in_worker(outcomes, function, calls, False)
        except SkimrankError:  # one of them crashed the worker
            return outcomes(in_worker, [(function, *arguments) for arguments in calls], False)
    results: list[R | SkimrankError] = []
    for arguments in calls:
        try:
            results.append(function(*arguments))
        except SkimrankError as error:
            results.append(error)
    return results


def _start() -> WorkerProcess:
    with _changing:
        worker = WorkerProcess()
        _running.add(worker)
    return worker


def _take_idle() -> WorkerProcess:
    try:
        return _idle.pop()
    except IndexError:
        return _start()


def _call(worker: WorkerProcess, function: Callable[..., R], arguments: tuple[object, ...]) -> R:
    try:
        result: R = worker.call(function, arguments, TIMEOUT_SECONDS)
    except SkimrankError:
        _idle.append(worker)
        raise
    except BaseException as error:
        _end(worker)
        if isinstance(error, TimeoutError):
            raise SkimrankError(f"the renderer gave no answer in {TIMEOUT_SECONDS} seconds") from error
        raise
    _idle.append(worker)
    return result


def _end(worker: WorkerProcess) -> None:
    worker.end()
    with _changing:
        _running.discard(worker)


@atexit.register
def _end_idle() -> None:
    while _idle:
        _end(_idle.pop())


def _start_afresh() -> None:
    """In a forked child. The workers stay the parent's."""
    global _slots
    _slots = threading.Semaphore(WORKERS)
    _idle.clear()
    while _running:
        _running.pop().disown()
    _changing.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_changing.acquire, after_in_parent=_changing.release, after_in_child=_start_afresh)
