"""Inside each vLLM worker: its own heads of the prefixes that it has run, until their receipts are released."""

from collections.abc import Iterable

from torch import Tensor

from ...base.cuda import PinnedMemory
from ...base.devices import Placement
from ...store.entry import Entry


class Shelf:
    """It evicts nothing. The ledger, in the user's process, keeps it within `room`."""

    def __init__(self, placement: Placement, gpu_bytes: int, host_bytes: int) -> None:
        self._placement = placement
        self._free_gpu_bytes = gpu_bytes
        self._pinned = PinnedMemory() if placement.on_gpu else None
        self._idle_bytes = host_bytes // 8  # that stay pinned after they are released
        # torch's pinned allocator rounds a size up, to at most its double.
        self.room = gpu_bytes + (host_bytes - self._idle_bytes) // 2 if placement.on_gpu else host_bytes
        self.entries: dict[str, Entry] = {}

    def put(self, key: str, values: Tensor) -> None:
        if key in self.entries:  # two requests met the window at once
            return
        # It is passing, so that a copy which `Tiers` takes to the GPU does not stay there.
        entry = Entry(key, "", values, priority="passing")
        if self._pinned and values.nbytes > self._free_gpu_bytes:
            (entry.values,), entry.arrival = self._placement.download([values])
            self._pinned.trim(self._idle_bytes)
        self._free_gpu_bytes -= _gpu_bytes(entry)
        self.entries[key] = entry

    def release(self, keys: Iterable[str]) -> None:
        for key in keys:
            if entry := self.entries.pop(key, None):
                self._free_gpu_bytes += _gpu_bytes(entry)


def _gpu_bytes(entry: Entry) -> int:
    return 0 if entry.values.is_cpu else entry.values.nbytes
