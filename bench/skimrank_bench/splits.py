"""Queries to fit on, and other queries about other documents to test on."""

import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from skimrank import read_qrels, read_queries
from skimrank_engine.datasets import metrics
from skimrank_engine.datasets.bm25 import bm25_run
from skimrank_engine.datasets.trec import Run
from skimrank_engine.workflows.calibration.lists import drawn_queries

CANDIDATES = 8


@dataclass
class Split:
    queries: dict[str, str]
    qrels: Run
    fit: Run
    test: Run

    def ndcg(self, scores: ArrayLike) -> dict[str, float]:
        """Of the test lists in the order of these scores, [queries, candidates]."""
        rows = np.asarray(scores).reshape(len(self.test), -1).tolist()
        run = {
            query: dict(zip(ids, row, strict=True)) for (query, ids), row in zip(self.test.items(), rows, strict=True)
        }
        return metrics.per_query(run, self.qrels)

    def mean(self, scores: ArrayLike) -> str:
        return f"{100 * np.mean(list(self.ndcg(scores).values())):.1f}"


def read_judged(dataset: Path) -> tuple[dict[str, str], Run]:
    qrels = read_qrels(dataset / "qrels" / "test.tsv")
    return {id_: query for id_, query in read_queries(dataset / "queries.jsonl").items() if id_ in qrels}, qrels


def lists_about(documents: dict[str, str], queries: dict[str, str], qrels: Run, count: int) -> Run:
    """BM25's best among these documents, for some of the queries that they answer."""
    asked = [query for query in queries if qrels[query].keys() <= documents.keys()]
    asked = random.Random(0).sample(asked, min(count, len(asked)))
    return bm25_run(documents, {query: queries[query] for query in asked}, CANDIDATES)


def split_by_document(dataset: Path, documents: dict[str, str], fit_documents: int, fit: int, test: int) -> Split:
    """So many queries about the first documents, and so many about the rest."""
    queries, qrels = read_judged(dataset)
    items = list(documents.items())
    first, rest = dict(items[:fit_documents]), dict(items[fit_documents:])
    return Split(queries, qrels, lists_about(first, queries, qrels, fit), lists_about(rest, queries, qrels, test))


def drawn_lists(texts: dict[str, str], count: int) -> tuple[dict[str, str], Run]:
    """Queries drawn from these documents, and their candidates among them."""
    drawn = drawn_queries(list(texts.values()), count, random.Random(0))
    queries = {f"drawn-{number}": query for number, query in enumerate(drawn)}
    return queries, bm25_run(texts, queries, CANDIDATES)
