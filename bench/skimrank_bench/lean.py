"""What default calibration gives with no labels, with labels and with a teacher, against RidgeRank's own form.

python -m skimrank_bench.lean DATA --work DIR prints the tables of docs/benchmarks.md. DIR keeps the store and the
readouts, so `--no-quality` times them again at once.
"""

import random
import statistics
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import typer

from skimrank import DocumentFiles
from skimrank_engine.datasets import metrics
from skimrank_engine.datasets.bm25 import bm25_run
from skimrank_engine.datasets.trec import Run
from skimrank_engine.scoring import fusion

from .local import Reranker
from .speed.ours import drop_page_cache
from .speed.plan import SMALL_MODEL
from .speed.timing import clocked
from .splits import CANDIDATES, Split, drawn_lists, read_judged, split_by_document

_TEACHER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_FIT_DOCUMENTS = 120
_FIT_QUERIES = 256
_TEST_QUERIES = 300
_TIMED_DOCUMENTS = 100
_RIDGERANK = "RidgeRank's form"
_WISHES: dict[str, dict[str, Any]] = {
    _RIDGERANK: {"first": 0, "tail": "whole", "components": 0, "int8": False},
    "no labels": {},
    "labels": {},
    "teacher": {"teacher": _TEACHER},
}


class Collection(NamedTuple):
    name: str
    documents: dict[str, str]
    split: Split
    unanswered: int  # test queries with no relevant candidate. Every system scores 0 on them, so they are not run.
    labelled_by: str  # the collection whose labels it is calibrated with


def _collections(data: Path) -> Iterator[Collection]:
    texts = {id_: str(text) for id_, text in DocumentFiles([data / "xquad-en"])}
    split = split_by_document(data / "xquad-en", texts, _FIT_DOCUMENTS, _FIT_QUERIES, _TEST_QUERIES)
    yield Collection("xquad-en", texts, split, 0, "xquad-en")

    # All of scifact's queries are tested, so it is fitted on drawn ones, about documents in none of their lists.
    texts = {id_: str(text) for id_, text in DocumentFiles([data / "scifact"])}
    queries, qrels = read_judged(data / "scifact")
    run = bm25_run(texts, queries, CANDIDATES)
    others = sorted(texts.keys() - {id_ for ids in run.values() for id_ in ids})
    drawn, fit = drawn_lists({id_: texts[id_] for id_ in random.Random(0).sample(others, _FIT_DOCUMENTS)}, _FIT_QUERIES)
    test = {query: ids for query, ids in run.items() if qrels[query].keys() & ids.keys()}
    yield Collection("scifact", texts, Split(queries | drawn, qrels, fit, test), len(run) - len(test), "xquad-en")


class Bench:
    def __init__(self, model: str, work: Path) -> None:
        self._work = work
        self._load = partial(Reranker, model, store=work / "store", progress=False)

    def calibrate(self, collection: Collection) -> None:
        split = collection.split
        for name, wishes in _WISHES.items():
            if not (file := self._readout(collection, name)).exists():
                with self._load() as reranker:
                    self._index(reranker, collection, split.fit)
                    qrels = split.qrels if name == "labels" else None
                    calibrate = partial(reranker.calibrate, split.queries, run=split.fit, qrels=qrels, **wishes)
                    calibration, seconds = clocked(calibrate)
                assert calibration.readout
                file.write_bytes(calibration.readout.to_bytes())
                print(f"{collection.name}, {name}, {seconds:.0f} s: {calibration.chosen}", flush=True)

    def quality(self, collection: Collection) -> None:
        split = collection.split
        zeros = dict.fromkeys(map(str, range(-collection.unanswered, 0)), 0.0)

        def scored(reranker: Reranker, mode: Any) -> tuple[fusion.Lists, dict[str, float]]:
            logits = [
                reranker.score(split.queries[query], ids=list(ids), mode=mode) for query, ids in split.test.items()
            ]
            return logits, split.ndcg(logits) | zeros

        with self._load(prefix_cache=False, readout=self._readout(collection, "labels")) as reranker:
            self._index(reranker, collection, split.test)
            exact, baseline = scored(reranker, "exact")
        print(f"{collection.name}: {len(baseline)} queries, exact {100 * np.mean(list(baseline.values())):.1f}")
        for name in _WISHES:
            with self._load(readout=self._readout(collection, name)) as reranker:
                logits, ndcg = scored(reranker, "fast")
                setting = reranker.engine.readouts.require(None).setting
            gain, low, high = (100 * value for value in metrics.paired_difference(ndcg, baseline))
            agreement = metrics.interval([fusion.correlation([a], [b]) for a, b in zip(logits, exact, strict=True)])
            against = f"{100 * np.mean(list(ndcg.values())):.1f} ({gain:+.1f}; {low:+.1f} to {high:+.1f})"
            print(f"| {name} | {setting} | {'{:.3f} ({:.3f} to {:.3f})'.format(*agreement)} | {against} |", flush=True)

    def speed(self, collection: Collection, rounds: int) -> None:
        """The systems take turns, so that the machine's drift falls on all alike."""
        split = collection.split
        ids = list(dict.fromkeys(id_ for own in split.test.values() for id_ in own))[:_TIMED_DOCUMENTS]
        queries = [split.queries[query] for query in split.test][:rounds]
        seconds: dict[tuple[str, bool], list[float]] = {(name, cold): [] for name in _WISHES for cold in (False, True)}
        sizes = {}
        with ExitStack() as stack:
            rerankers = {
                name: stack.enter_context(self._load(readout=self._readout(collection, name))) for name in _WISHES
            }
            for name, reranker in rerankers.items():
                reranker.score(queries[0], ids=ids, mode="fast")
                sizes[name] = _stored_bytes(reranker, ids)
            for query in queries:
                for name, reranker in rerankers.items():
                    rank = partial(reranker.rank, query, ids=ids, mode="fast")
                    rank()  # oneDNN prepares a kernel for each new count of rows
                    reranker.engine.tiers.host.drop(lambda _: True)
                    drop_page_cache(self._work / "store")
                    seconds[name, True].append(clocked(rank)[1])
                    seconds[name, False].append(clocked(rank)[1])
        print(f"| {collection.name} | PPS | Against RidgeRank's form | From a cold disk | kB a document | A share of |")
        for name in _WISHES:
            warm = np.array(seconds[name, False])
            gain = statistics.median(seconds[_RIDGERANK, False] / warm)
            cold = statistics.median(warm / seconds[name, True])
            size = f"{sizes[name] / 1e3:.1f} | 1/{sizes[_RIDGERANK] / sizes[name]:.0f}"
            print(f"| {name} | {len(ids) / warm.mean():,.0f} | {gain:.1f}× | {cold:.0%} | {size} |", flush=True)

    def _readout(self, collection: Collection, name: str) -> Path:
        fitted_on = collection.labelled_by if name == "labels" else collection.name
        return self._work / f"{fitted_on}-{name.split()[0]}.readout"

    def _index(self, reranker: Reranker, collection: Collection, run: Run) -> None:
        reranker.index({id_: collection.documents[id_] for ids in run.values() for id_ in ids})


def _stored_bytes(reranker: Reranker, ids: list[str]) -> float:
    """A document's prefixes on disk, with their headers."""
    engine = reranker.engine
    route = engine.router.fast(engine.readouts.require(None))
    assert route.prefixes
    assert engine.store.disk
    windows = [window for own in route.windows(route.prompt("?"), engine.corpus.stored(ids)) for window in own]
    return sum(record.bytes for record in engine.store.disk.records(list(map(route.prefixes.key, windows)))) / len(ids)


def main(
    data: Path,
    work: Path = typer.Option(),  # noqa: B008
    model: str = SMALL_MODEL,
    quality: bool = True,
    rounds: int = 12,
) -> None:
    bench = Bench(model, work)
    for collection in _collections(data):
        bench.calibrate(collection)
        if quality:
            bench.quality(collection)
        if rounds:
            bench.speed(collection, rounds)


if __name__ == "__main__":
    typer.run(main)
