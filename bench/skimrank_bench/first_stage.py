"""How long the first stage of `search` takes: BM25 over a store's pages, and the look-up of those with no text.

python -m skimrank_bench.first_stage COLLECTION STORE fills STORE with pages of sentences that are drawn from a BEIR
folder, unless it is full already. It times the collection's own queries, and prints one JSON object. It needs no model.
"""

import json
import random
import re
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import typer

from skimrank_engine.api.files import DocumentFiles, Limits, read_queries
from skimrank_engine.base.streams import batches
from skimrank_engine.documents.source import read_source
from skimrank_engine.store.store import Addition, Store
from skimrank_engine.store.terms import source_terms

_SENTENCES_A_PAGE = 12
_TEXTLESS_EVERY = 50
_CANDIDATES = 100


def _pages(collection: Path, numbers: range) -> Iterator[Addition]:
    texts = [document for _, document in DocumentFiles(collection) if isinstance(document, str)]
    sentences = [sentence for text in texts for sentence in re.split(r"(?<=\.) |(?<=。)", text)]
    for number in numbers:
        text = " ".join(random.Random(number).choices(sentences, k=_SENTENCES_A_PAGE))
        source = read_source(text if number % _TEXTLESS_EVERY else "." * number, "", Limits())
        yield Addition(str(number), source, None, source_terms(source))


def main(collection: Path, store: Path, pages: int = 100_000, queries: int = 300) -> None:
    opened = Store(store)
    with closing(opened.catalogue):
        figures = {}
        if missing := range(opened.catalogue.count(), pages):
            started = time.process_time()
            for group in batches(_pages(collection, missing), lambda _: 1, 256):
                opened.add(group, "", [], replace=False)
            figures["index_cpu_ms_a_page"] = 1e3 * (time.process_time() - started) / len(missing)
        durations = []
        for query in list(read_queries(collection / "queries.jsonl").values())[:queries]:
            wall = time.perf_counter()
            cpu = time.process_time()
            opened.text.search(query, _CANDIDATES)
            opened.text.textless(_CANDIDATES)
            durations.append((time.perf_counter() - wall, time.process_time() - cpu))
        for clock, own in zip(("ms", "cpu_ms"), 1e3 * np.array(durations).T, strict=True):
            figures |= {f"median_{clock}": np.median(own), f"p99_{clock}": np.quantile(own, 0.99)}
        count = opened.catalogue.count()
        figures["catalogue_bytes_a_page"] = opened.catalogue.file_bytes() / count
    print(json.dumps({"pages": count} | {name: round(float(value), 2) for name, value in figures.items()}))


if __name__ == "__main__":
    typer.run(main)
