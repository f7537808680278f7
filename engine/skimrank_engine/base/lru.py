import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

V = TypeVar("V")


class Lru(Generic[V]):
    """Values within a budget of bytes. Eviction only drops a reference, so it is safe while a request holds one."""

    def __init__(self, budget: int) -> None:
        self.budget, self.used = budget, 0
        self._items: OrderedDict[str, tuple[V, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, keys: Iterable[str]) -> dict[str, V]:
        with self._lock:
            found = {key: item[0] for key in keys if (item := self._items.get(key))}
            for key in found:
                self._items.move_to_end(key)
        return found

    def put(self, key: str, value: V, size: int) -> None:
        if size > self.budget:
            return
        with self._lock:
            self.used += size - self._items.pop(key, (value, 0))[1]
            self._items[key] = value, size
            while self.used > self.budget:
                self.used -= self._items.popitem(last=False)[1][1]

    def drop(self, unwanted: Callable[[V], bool]) -> None:
        with self._lock:
            for key in [key for key, (value, _) in self._items.items() if unwanted(value)]:
                self.used -= self._items.pop(key)[1]
