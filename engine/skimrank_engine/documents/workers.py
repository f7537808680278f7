"""Worker processes: for PDFium always, and for all rendering in bulk, where threads would queue for the GIL.

They are loky's, as joblib ships it. Unlike multiprocessing, it needs no main guard in the user's script.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any, TypeVar

from ..errors import SkimrankError

R = TypeVar("R")

WORKERS = min(os.cpu_count() or 1, 8)
TIMEOUT_SECONDS = 120

_idle: list[Any] = []
_slots = threading.Semaphore(WORKERS)
_is_worker = False


def in_worker(function: Callable[..., R], *arguments: object) -> R:
    """Each call has a process to itself, so a file that crashes or hangs it harms no other call."""
    if _is_worker:
        return function(*arguments)
    with _slots:
        try:
            return _call(_take_idle(), function, arguments)
        except BrokenExecutor:
            # The process may have been killed while idle, through no fault of this file.
            try:
                return _call(_start(), function, arguments)
            except BrokenExecutor as error:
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


def _become_worker() -> None:
    global _is_worker
    _is_worker = True


def _start() -> Any:
    from joblib.externals.loky import ProcessPoolExecutor

    return ProcessPoolExecutor(1, initializer=_become_worker)


def _take_idle() -> Any:
    try:
        return _idle.pop()
    except IndexError:
        return _start()


def _call(worker: Any, function: Callable[..., R], arguments: tuple[object, ...]) -> R:
    try:
        result: R = worker.submit(function, *arguments).result(TIMEOUT_SECONDS)
    except SkimrankError:
        _idle.append(worker)
        raise
    except BaseException as error:
        worker.shutdown(wait=False, kill_workers=True)
        if isinstance(error, TimeoutError):
            raise SkimrankError(f"the renderer gave no answer in {TIMEOUT_SECONDS} seconds") from error
        raise
    _idle.append(worker)
    return result
