"""Entries on the GPU, in host memory and on disk, each tier within its budget."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from skimrank_kernels.language import power_of_two

from ..devices import Placement
from ..errors import SkimrankError
from ..streams import ahead
from .disk import Blob, Disk
from .entry import Entry
from .lru import Lru

_log = logging.getLogger("skimrank")

# What the Python objects around an entry's tensors take, roughly.
_OVERHEAD_BYTES = 2048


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
        self.host: Lru[Entry] = Lru(host_bytes)
        self.hits: Counter[str] = Counter()
        self._copies = torch.cuda.Stream(placement.device) if placement.on_gpu else None

    def fetch(self, keys: Collection[str]) -> dict[str, Entry]:
        """Those that some tier holds, from the nearest."""
        found: dict[str, Entry] = {}
        for tier, get in (("gpu", self.gpu.get), ("host", self.host.get), ("disk", self._read)):
            if len(found) < len(keys):
                more = get([key for key in keys if key not in found])
                self.hits[tier] += len(more)
                found |= more
        self.hits["miss"] += len(keys) - len(found)
        return found

    def absent(self, keys: Collection[str]) -> set[str]:
        """Those that the last tier lacks, found without reading any."""
        held = [record[0] for record in self.disk.records(list(keys))] if self.disk else self.host.get(keys)
        return set(keys).difference(held)

    def put(self, entries: Sequence[Entry], kept: Collection[str], must_write: bool) -> list[Entry]:
        """`kept` holds the sources that are indexed. A query goes on from memory if the disk fails."""
        if self.disk and entries:
            try:
                self.disk.write([Blob(e.key, e.source, e.to_bytes(), e.source in kept) for e in entries])
            except SkimrankError as error:
                if must_write:
                    raise
                _log.warning("%s", error)
        # Indexing to disk would only push out the entries that queries use.
        return list(entries) if self.disk and must_write else [self._hold(entry) for entry in entries]

    def on_device(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """Copies run on their own stream, beside the batch before this one."""
        if self._copies is None or not any(entry.values.is_cpu for entry in entries):
            return entries
        compute, moved = torch.cuda.current_stream(self._placement.device), {}
        with torch.cuda.stream(self._copies):
            for key, entry in {entry.key: entry for entry in entries if entry.values.is_cpu}.items():
                tensors = [tensor.to(self._placement.device, non_blocking=True) for tensor in entry.tensors]
                for tensor in tensors:
                    tensor.record_stream(compute)  # its memory is not reused while kernels may still read it
                moved[key] = entry.with_tensors(*tensors)
                self.gpu.put(key, moved[key], sum(tensor.nbytes for tensor in tensors))
        compute.wait_stream(self._copies)
        return [moved.get(entry.key, entry) for entry in entries]

    def forget(self, sources: Collection[str]) -> None:
        for tier in (self.gpu, self.host):
            tier.drop(lambda entry: entry.source in sources)

    def _read(self, keys: Sequence[str]) -> dict[str, Entry]:
        if not (disk := self.disk):
            return {}

        def read(record: tuple[str, str, str]) -> Entry | None:
            key, source, _ = record
            # A writer may evict the file between the check and the read.
            with suppress(OSError, RuntimeError):
                if disk.is_intact(*record):
                    return self._hold(Entry.mapped(key, source, disk.path(source, key)).copied(self._placement.on_gpu))
            return None

        return {entry.key: entry for entry in ahead(read, disk.records(keys), 4) if entry}

    def _hold(self, entry: Entry) -> Entry:
        sizes = [tensor.nbytes for tensor in entry.tensors]
        if self._placement.on_gpu:
            entry = entry.with_tensors(*(tensor.pin_memory() for tensor in entry.tensors))
            sizes = [power_of_two(size) for size in sizes]  # as torch's pinned allocator rounds them
        self.host.put(entry.key, entry, sum(sizes) + _OVERHEAD_BYTES)
        return entry
