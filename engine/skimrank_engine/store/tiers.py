"""Entries on the GPU, in host memory and on disk, each tier within its budget."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch

from skimrank_kernels.language import power_of_two

from ..base.cuda import PinnedMemory, copy_streams
from ..base.devices import Placement
from ..base.lru import Lru
from ..base.streams import ahead, batches
from ..errors import SkimrankError
from .disk import Disk
from .entry import Entry, Priority
from .records import Record

_log = logging.getLogger("skimrank")

# What the Python objects around an entry's tensors take, roughly.
_OVERHEAD_BYTES = 2048
# With less, the blocks of the batches in flight would be pinned afresh again and again.
_LEAST_IDLE_BYTES = 256 << 20
_READERS = 4
# For less, handing work to another thread costs more than the read.
_BYTES_A_READ = 1 << 20
_BYTES_A_COPY = 64 << 20


class Tiers:
    def __init__(self, placement: Placement, disk: Disk | None, gpu_bytes: int, host_bytes: int) -> None:
        self._placement = placement
        self.disk = disk
        self.gpu: Lru[Entry] = Lru(gpu_bytes, spare_floor=gpu_bytes // 2)
        # Blocks that were evicted stay pinned for a while, and count towards the budget too.
        self._idle_bytes = host_bytes // 8 if placement.on_gpu else 0
        host_bytes -= self._idle_bytes
        # With no disk behind it, visual tokens that it lost would have to be encoded again.
        self.host: Lru[Entry] = Lru(host_bytes, spare_floor=host_bytes // 2 if disk else 0)
        self.hits: Counter[str] = Counter()
        self._pinned = PinnedMemory() if placement.on_gpu else None

    def fetch(self, keys: Collection[str], priority: Priority = "usual") -> dict[str, Entry]:
        """Those that some tier holds, from the nearest."""
        found: dict[str, Entry] = {}
        read = partial(self._read, priority=priority)
        for tier, get in (("gpu", self.gpu.get), ("host", self.host.get), ("disk", read)):
            if len(found) < len(keys) and (tier != "gpu" or self.gpu.used):
                more = get([key for key in keys if key not in found] if found else list(keys))
                self.hits[tier] += len(more)
                found = found | more if found else more
        self.hits["miss"] += len(keys) - len(found)
        if priority == "passing":
            return {key: replace(entry, priority=priority) for key, entry in found.items()}
        return found

    def absent(self, keys: Collection[str]) -> set[str]:
        """Those that the last tier lacks, found without reading any."""
        held = [record.key for record in self.disk.records(list(keys))] if self.disk else self.host.get(keys)
        return set(keys).difference(held)

    def put(self, entries: Sequence[Entry], kept: Collection[str], must_write: bool) -> list[Entry]:
        """`kept` holds the sources that are indexed. A query goes on from memory if the disk fails."""
        if self.disk and entries:
            try:
                self.disk.write([entry.blob(entry.source in kept) for entry in entries], must_write)
            except SkimrankError as error:
                if must_write:
                    raise
                _log.warning("%s", error)
        # Indexing to disk would only push out the entries that queries use.
        if not (self.disk and must_write):
            entries = [self._hold(entry) for entry in entries]
        self._trim()
        return list(entries)

    def copy(self, originals: Mapping[str, str], source: str) -> None:
        """Within the last tier. An indexed source gets each of these keys, with the tensors of its original."""
        records = self.disk.records(list(originals.values())) if self.disk else []
        sizes = {record.key: record.bytes for record in records}
        for keys in batches(originals, lambda key: sizes.get(originals[key], 0), _BYTES_A_COPY):
            wanted = [originals[key] for key in keys]
            found = self._read(wanted, "passing") if self.disk else self.host.get(wanted)
            held = [key for key in keys if originals[key] in found]
            self.put([replace(found[originals[key]], key=key, source=source) for key in held], [source], True)

    def cache(self, entries: Iterable[Entry]) -> None:
        """In memory alone. One that is on the GPU crosses the bus only if it is evicted there."""
        for entry in entries:
            if entry.values.is_cpu:
                self._hold(entry)
            else:
                self._hold_on_gpu(entry)
        self._trim()

    def on_device(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """Copies run on their own stream, beside the batch before this one."""
        if not self._placement.on_gpu:
            return entries
        if not (on_host := {entry.key: entry for entry in entries if entry.values.is_cpu}):
            return entries
        device = self._placement.device
        compute = torch.cuda.current_stream(device)
        copies = copy_streams(device).up
        moved = {}
        with torch.cuda.stream(copies):
            for key, entry in on_host.items():
                if entry.arrival:
                    copies.wait_event(entry.arrival)
                moved[key] = entry.with_tensors(*(tensor.to(device, non_blocking=True) for tensor in entry.tensors))
        compute.wait_stream(copies)
        for entry in moved.values():
            for tensor in entry.tensors:
                tensor.record_stream(compute)  # its memory is not reused while kernels may still read it
            if entry.priority != "passing" and self.gpu.budget:
                self._hold_on_gpu(entry)
        return [moved.get(entry.key, entry) for entry in entries]

    def forget(self, sources: Collection[str]) -> None:
        for tier in (self.gpu, self.host):
            tier.drop(lambda entry: entry.source in sources)

    def close(self) -> None:
        for tier in (self.gpu, self.host):
            tier.drop(lambda _: True)
        if self._pinned:
            self._pinned.release()

    def _read(self, keys: Sequence[str], priority: Priority) -> dict[str, Entry]:
        if not (disk := self.disk):
            return {}

        pinned = self._placement.on_gpu

        def held(entry: Entry) -> Entry:
            entry.priority = priority
            return entry if priority == "passing" else self._hold(entry)

        def read(group: list[Record]) -> list[Entry]:
            entries = (disk.read(own, partial(Entry.read, own.key, own.source, own.bytes, pinned)) for own in group)
            return [held(entry) for entry in entries if entry]

        records = disk.records(keys)
        packed = disk.read_packed([record for record in records if record.pack])
        found = {own.key: held(Entry.from_bytes(own.key, own.source, data, pinned)) for own, data in packed}
        groups = batches((record for record in records if not record.pack), lambda record: record.bytes, _BYTES_A_READ)
        found |= {entry.key: entry for entries in ahead(read, groups, _READERS) for entry in entries}
        self._trim()
        return found

    def _hold(self, entry: Entry) -> Entry:
        if self._placement.on_gpu and not entry.arrival:
            entry = entry.with_tensors(*(tensor.pin_memory() for tensor in entry.tensors))
        self.host.put(entry.key, entry, self._host_bytes(entry), entry.priority == "spare")
        return entry

    def _hold_on_gpu(self, entry: Entry) -> None:
        size = sum(tensor.nbytes for tensor in entry.tensors)
        for evicted in self.gpu.put(entry.key, entry, size, entry.priority == "spare"):
            # Only a spare entry may be in no other tier.
            is_only_copy = evicted.priority == "spare" and not self.host.get([evicted.key])
            if is_only_copy and self._host_bytes(evicted) <= self.host.budget:
                download = self._placement.download(evicted.tensors)
                self._hold(replace(evicted.with_tensors(*download.copies), arrival=download.done))

    def _host_bytes(self, entry: Entry) -> int:
        sizes = [tensor.nbytes for tensor in entry.tensors]
        # torch's pinned allocator rounds them up.
        return sum(map(power_of_two, sizes) if self._placement.on_gpu else sizes) + _OVERHEAD_BYTES

    def _trim(self) -> None:
        if self._pinned:
            self._pinned.trim(max(self._idle_bytes, _LEAST_IDLE_BYTES))
