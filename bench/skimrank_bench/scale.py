"""How opening, querying and indexing a store grow with its count of documents. Give it a very small model.

python -m skimrank_bench.scale MODEL STORE COUNT fills a new store, and prints one JSON object. Linux only.
"""

import json
import random
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import typer

from skimrank import Reranker

from .random_model import random_text
from .speed.timing import clocked, resident_peak


@dataclass
class Passages:
    count: int

    def __iter__(self) -> Iterator[tuple[str, str]]:
        chance = random.Random(0)
        return ((str(number), random_text(12, chance)) for number in range(self.count))


def main(model: Path, store: Path, count: int) -> None:
    def load() -> Reranker:
        return Reranker(model, store=store, text_as="pixels", visual_tokens="int8", host_cache_bytes=64 << 20)

    with load() as reranker:
        started = time.perf_counter()
        reranker.index(Passages(count))
        indexing = time.perf_counter() - started
    peak, chance = resident_peak(), random.Random(1)
    opening: list[float] = []
    reading: list[float] = []
    querying: list[float] = []
    for _ in range(9):
        ids = [str(number) for number in chance.sample(range(count), 100)]
        # The first query finds whichever files the system still has in its page cache, and the second finds all.
        for durations in (reading, querying):
            reranker, seconds = clocked(load)
            opening.append(seconds)
            with reranker:
                reranker.warm_up()
                durations.append(clocked(partial(reranker.rank, random_text(6, chance), ids=ids))[1])
    timed = {"open_ms": opening, "first_query_ms": reading, "query_ms": querying}
    figures = {name: 1e3 * statistics.median(durations) for name, durations in timed.items()}
    figures |= {"index_ms_a_document": 1e3 * indexing / count, "peak_mb": peak / 2**20}
    print(json.dumps({"documents": count} | {name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    typer.run(main)
