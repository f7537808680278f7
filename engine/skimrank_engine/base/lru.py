import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

V = TypeVar("V")


class Lru(Generic[V]):
    """Values within a budget of bytes. Eviction only drops a reference, so it is safe while a request holds one.

    Spare values go first, unless they take no more than `spare_floor` bytes.
    """

    def __init__(self, budget: int, spare_floor: int = 0) -> None:
        self.budget = budget
        self.used = 0
        self._spare_floor = spare_floor
        self._spare_used = 0
        self._usual: OrderedDict[str, tuple[V, int]] = OrderedDict()
        self._spare: OrderedDict[str, tuple[V, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, keys: Iterable[str]) -> dict[str, V]:
        found = {}
        usual, spare = self._usual, self._spare
        with self._lock:
            for key in keys:
                items = spare if key in spare else usual
                if item := items.get(key):
                    items.move_to_end(key)
                    found[key] = item[0]
        return found

    def put(self, key: str, value: V, size: int, spare: bool = False) -> list[V]:
        """Returns what it evicted, which may be this value."""
        if size > self.budget:
            return [value]
        evicted = []
        with self._lock:
            if key in self._usual or key in self._spare:
                self._remove(key)
            (self._spare if spare else self._usual)[key] = value, size
            self.used += size
            self._spare_used += size if spare else 0
            while self.used > self.budget:
                takes_spare = self._spare_used > self._spare_floor or not self._usual
                evicted.append(self._remove(next(iter(self._spare if takes_spare else self._usual))))
        return evicted

    def discard(self, keys: Iterable[str]) -> None:
        with self._lock:
            for key in keys:
                if key in self._usual or key in self._spare:
                    self._remove(key)

    def drop(self, unwanted: Callable[[V], bool]) -> None:
        with self._lock:
            for items in (self._usual, self._spare):
                for key in [key for key, (value, _) in items.items() if unwanted(value)]:
                    self._remove(key)

    def _remove(self, key: str) -> V:
        is_spare = key in self._spare
        value, size = (self._spare if is_spare else self._usual).pop(key)
        self.used -= size
        self._spare_used -= size if is_spare else 0
        return value
