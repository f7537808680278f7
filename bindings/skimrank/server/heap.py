"""Giving freed memory back to the system.

Cached entries, and the kernel that oneDNN makes for each size of batch, outlive the buffers around them. glibc keeps
the holes that those leave and seldom fits them again, so under varied input a server grows though its caches are full.
"""

import ctypes
import threading
import time
from contextlib import suppress

import psutil

_CHECK_SECONDS = 1
_SLACK_BYTES = 16 << 20


class Trimmer:
    """It acts only at a new high, since the next batch must fault in again the pages that it gives back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next_check = 0.0
        self._ceiling = 0  # of resident bytes
        self._has_just_trimmed = True

    def check(self) -> None:
        if time.monotonic() < self._next_check or not self._lock.acquire(blocking=False):
            return
        try:
            self._keep_under_ceiling(psutil.Process().memory_info().rss)
            self._next_check = time.monotonic() + _CHECK_SECONDS
        finally:
            self._lock.release()

    def _keep_under_ceiling(self, resident: int) -> None:
        if self._has_just_trimmed:  # so what is resident now is needed
            self._ceiling = max(self._ceiling, resident + _SLACK_BYTES)
            self._has_just_trimmed = False
        elif resident > self._ceiling:
            with suppress(OSError, AttributeError):  # only glibc has it
                ctypes.CDLL("libc.so.6").malloc_trim(0)
            self._has_just_trimmed = True
