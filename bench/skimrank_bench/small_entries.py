"""What it costs to keep codes on disk, and to read a query's worth of them with a cold page cache.

python -m skimrank_bench.small_entries STORE fills STORE with random codes, unless it is full already, and prints one
JSON object. It needs no model. Linux only.
"""

import json
import os
import random
import statistics
import time
from contextlib import closing
from pathlib import Path

import torch
import typer

from skimrank_engine.base.devices import choose_placement
from skimrank_engine.base.hashing import digest
from skimrank_engine.base.streams import batches
from skimrank_engine.store.entry import Entry
from skimrank_engine.store.store import Store
from skimrank_engine.store.tiers import Tiers

_CANDIDATES = 100
_QUERIES = 15
_WRITTEN_AT_ONCE = 12  # as many passages as a CPU's batch holds


def _forget_pages(files: list[Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main(store: Path, entries: int = 20_000, entry_bytes: int = 10_240) -> None:
    opened = Store(store)
    with closing(opened.catalogue):
        tiers = Tiers(choose_placement("cpu", None), opened.disk, 0, 0)
        keys = [digest(number) for number in range(entries)]
        for group in batches(sorted(tiers.absent(keys)), lambda _: 1, _WRITTEN_AT_ONCE):
            codes = [Entry(key, key, torch.randint(256, (entry_bytes,), dtype=torch.uint8)) for key in group]
            tiers.put(codes, group, must_write=True)
        os.sync()  # a page that is not yet written cannot be dropped
        files = [path for path in store.rglob("*") if path.is_file() and path.parent != store]
        figures = {"disk_bytes_an_entry": sum(path.stat().st_blocks * 512 for path in files) / entries}
        chance = random.Random(0)
        for state in ("cold", "warm"):
            durations = []
            for _ in range(_QUERIES):
                wanted = chance.sample(keys, _CANDIDATES)
                _forget_pages(files) if state == "cold" else tiers.fetch(wanted)
                wall = time.perf_counter()
                cpu = time.process_time()
                found = tiers.fetch(wanted)
                durations.append((time.perf_counter() - wall, time.process_time() - cpu))
                assert len(found) == _CANDIDATES
            for clock, own in zip(("ms", "cpu_ms"), zip(*durations, strict=True), strict=True):
                figures[f"{state}_{clock}_a_query"] = 1e3 * statistics.median(own)
    print(json.dumps({"entries": entries} | {name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    typer.run(main)
