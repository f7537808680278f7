"""Entries on the GPU, in host memory and on disk, each tier within its budget."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
import torch

from skimrank_kernels.language import power_of_two

from ..base.cuda import PinnedMemory, copy_streams
from ..base.devices import Placement
from ..base.lru import Lru
from ..base.streams import ahead
from ..errors import SkimrankError
from .disk import Blob, Disk
from .entry import Entry

_log = logging.getLogger("skimrank")

# What the Python objects around an entry's tensors take, roughly.
_OVERHEAD_BYTES = 2048
# With less, the blocks of the batches in flight would be pinned afresh again and again.
_LEAST_IDLE_BYTES = 256 << 20


def default_gpu_bytes(placement: Placement, weight_bytes: int) -> int:
    """Half of what the weights leave, so that batches and other tenants have room."""
    return max(torch.cuda.mem_get_info(placement.device)[0] - weight_bytes, 0) // 2 if placement.on_gpu else 0


def default_host_bytes() -> int:
    available: int = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # psutil reports the machine's memory, not a container's limit
        available = min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return available // 4


class Tiers:
    def __init__(self, placement: Placement, disk: Disk | None, gpu_bytes: int, host_bytes: int) -> None:
        self._placement, self.disk = placement, disk
        self.gpu: Lru[Entry] = Lru(gpu_bytes)
        # Blocks that were evicted stay pinned for a while, and count towards the budget too.
        self._idle_bytes = host_bytes // 8 if placement.on_gpu else 0
        self.host: Lru[Entry] = Lru(host_bytes - self._idle_bytes)
        self.hits: Counter[str] = Counter()
        self._pinned = PinnedMemory() if placement.on_gpu else None

    def fetch(self, keys: Collection[str], passing: bool = False) -> dict[str, Entry]:
        """Those that some tier holds, from the nearest. If `passing`, none moves into a nearer one."""
        found: dict[str, Entry] = {}
        read = partial(self._read, passing=passing)
        for tier, get in (("gpu", self.gpu.get), ("host", self.host.get), ("disk", read)):
            if len(found) < len(keys):
                more = get([key for key in keys if key not in found])
                self.hits[tier] += len(more)
                found |= more
        self.hits["miss"] += len(keys) - len(found)
        return {key: replace(entry, passing=True) for key, entry in found.items()} if passing else found

    def absent(self, keys: Collection[str]) -> set[str]:
        """Those that the last tier lacks, found without reading any."""
        held = [record[0] for record in self.disk.records(list(keys))] if self.disk else self.host.get(keys)
        return set(keys).difference(held)

    def put(self, entries: Sequence[Entry], kept: Collection[str], must_write: bool) -> list[Entry]:
        """`kept` holds the sources that are indexed. A query goes on from memory if the disk fails."""
        if self.disk and entries:
            try:
                self.disk.write([Blob(e.key, e.source, e.to_bytes(), e.source in kept) for e in entries], must_write)
            except SkimrankError as error:
                if must_write:
                    raise
                _log.warning("%s", error)
        # Indexing to disk would only push out the entries that queries use.
        if not (self.disk and must_write):
            entries = [self._hold(entry) for entry in entries]
        self._trim()
        return list(entries)

    def on_device(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """Copies run on their own stream, beside the batch before this one."""
        if not self._placement.on_gpu or not any(entry.values.is_cpu for entry in entries):
            return entries
        compute = torch.cuda.current_stream(self._placement.device)
        copies, moved = copy_streams(self._placement.device).up, {}
        with torch.cuda.stream(copies):
            for key, entry in {entry.key: entry for entry in entries if entry.values.is_cpu}.items():
                tensors = [tensor.to(self._placement.device, non_blocking=True) for tensor in entry.tensors]
                for tensor in tensors:
                    tensor.record_stream(compute)  # its memory is not reused while kernels may still read it
                moved[key] = entry.with_tensors(*tensors)
                if not entry.passing:
                    self.gpu.put(key, moved[key], sum(tensor.nbytes for tensor in tensors))
        compute.wait_stream(copies)
        return [moved.get(entry.key, entry) for entry in entries]

    def forget(self, sources: Collection[str]) -> None:
        for tier in (self.gpu, self.host):
            tier.drop(lambda entry: entry.source in sources)

    def close(self) -> None:
        for tier in (self.gpu, self.host):
            tier.drop(lambda _: True)
        if self._pinned:
            self._pinned.release()

    def _trim(self) -> None:
        if self._pinned:
            self._pinned.trim(max(self._idle_bytes, _LEAST_IDLE_BYTES))

    def _read(self, keys: Sequence[str], passing: bool) -> dict[str, Entry]:
        if not (disk := self.disk):
            return {}

        def read(record: tuple[str, str, str]) -> Entry | None:
            key, source, _ = record
            # A writer may evict the file between the check and the read.
            with suppress(OSError, RuntimeError):
                if disk.is_intact(*record):
                    entry = Entry.mapped(key, source, disk.path(source, key)).copied(self._placement.on_gpu)
                    return entry if passing else self._hold(entry)
            return None

        found = {entry.key: entry for entry in ahead(read, disk.records(keys), 4) if entry}
        self._trim()
        return found

    def _hold(self, entry: Entry) -> Entry:
        sizes = [tensor.nbytes for tensor in entry.tensors]
        if self._placement.on_gpu:
            entry = entry.with_tensors(*(tensor.pin_memory() for tensor in entry.tensors))
            sizes = [power_of_two(size) for size in sizes]  # as torch's pinned allocator rounds them
        self.host.put(entry.key, entry, sum(sizes) + _OVERHEAD_BYTES)
        return entry
