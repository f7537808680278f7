"""Blocking calls for asyncio code, with a bound on how many may be under way."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from skimrank_engine.engine import ABANDONED, InheritedError
from skimrank_engine.errors import OverloadedError

R = TypeVar("R")


class Pending:
    """Each call has a thread, which tokenises and fetches and then waits while the scheduler merges its batches."""

    def __init__(self, limit: int) -> None:
        self.limit, self.count = limit, 0
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(limit, "skimrank-request")

    async def run(self, function: Callable[[], R]) -> R:
        if os.getpid() != self._process:
            raise InheritedError
        context, abandoned = copy_context(), threading.Event()
        context.run(ABANDONED.set, abandoned)
        with self._lock:
            if self.count >= self.limit:
                raise OverloadedError(f"{self.limit} requests are already pending; try again shortly")
            self.count += 1
        future = self._threads.submit(context.run, function)
        future.add_done_callback(self._release)
        try:
            return await asyncio.wrap_future(future)
        finally:
            abandoned.set()

    def _release(self, _: object) -> None:
        with self._lock:
            self.count -= 1
