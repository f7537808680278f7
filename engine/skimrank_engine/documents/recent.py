"""What the last few batches opened. A long document is drawn over many, and must not be read again for each."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ..base.lru import Lru

T = TypeVar("T")

_BYTES = 256 << 20
# At most eight are kept, and always the last two: a source and what was opened from it.
_LIGHTEST = _BYTES // 8
_HEAVIEST = _BYTES * 3 // 8
IDLE_SECONDS = 10.0


@dataclass
class _Slot:
    value: Any = None
    used: float = field(default_factory=time.monotonic)
    lock: threading.Lock = field(default_factory=threading.Lock)


class _Shelf:
    def __init__(self) -> None:
        self.empty()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.empty)

    def empty(self) -> None:
        self._slots: Lru[_Slot] = Lru(_BYTES)
        self._lock = threading.RLock()
        self._sweeping = False

    def slot(self, key: str) -> _Slot:
        with self._lock:
            if not (slot := self._slots.get([key]).get(key)):
                self.put(key, slot := _Slot(), 0)
        return slot

    def put(self, key: str, slot: _Slot, size: int) -> None:
        with self._lock:
            slot.used = time.monotonic()
            self._slots.put(key, slot, min(max(size, _LIGHTEST), _HEAVIEST))
            if not self._sweeping:
                self._sweep_later()

    def _sweep_later(self) -> None:
        timer = threading.Timer(IDLE_SECONDS, self._sweep)
        timer.daemon = True
        timer.start()
        self._sweeping = True

    def _sweep(self) -> None:
        with self._lock:
            self._sweeping = False
            self._slots.drop(lambda slot: time.monotonic() - slot.used >= IDLE_SECONDS)
            if self._slots.used:
                self._sweep_later()


_shelf = _Shelf()


def drop_all() -> None:
    _shelf.empty()


@contextmanager
def kept(key: str, make: Callable[[], T], weigh: Callable[[T], int]) -> Iterator[T]:
    """What `make` last gave for this key, if this process still has it, for one thread at a time."""
    slot = _shelf.slot(key)
    with slot.lock:
        if slot.value is None:
            slot.value = make()
        yield slot.value
        _shelf.put(key, slot, weigh(slot.value))
