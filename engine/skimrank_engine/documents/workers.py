"""Worker processes for PDFium. loky, unlike multiprocessing, needs no main guard in the user's script."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from typing import Any, TypeVar

from ..errors import SkimrankError

R = TypeVar("R")

WORKERS = min(os.cpu_count() or 1, 8)
TIMEOUT_SECONDS = 120

_idle: list[Any] = []
_slots = threading.Semaphore(WORKERS)


def in_worker(function: Callable[..., R], *arguments: object) -> R:
    """Each call has a process to itself, so a file that crashes or hangs it harms no other call."""
    with _slots:
        try:
            return _call(_take_idle(), function, arguments)
        except BrokenExecutor:
            # The process may have been killed while idle, through no fault of this file.
            try:
                return _call(_start(), function, arguments)
            except BrokenExecutor as error:
                raise SkimrankError("the PDF renderer crashed on this file") from error


def _start() -> Any:
    from loky import ProcessPoolExecutor

    return ProcessPoolExecutor(1)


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
            raise SkimrankError(f"the PDF renderer gave no answer in {TIMEOUT_SECONDS} seconds") from error
        raise
    _idle.append(worker)
    return result
