"""A first stage for calibration, evaluation and training, where the user brings none."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any


def bm25_run(
    texts: Mapping[str, str], queries: Mapping[str, str], depth: int, k1: float = 1.5, b: float = 0.75
) -> dict[str, dict[str, float]]:
    """Each query's best documents, best first, with English stop words and stemming."""
    if not queries or (index := _index(texts, k1, b)) is None:
        return {query: {} for query in queries}
    ids = list(texts)
    found, scores = index.retrieve(_words(queries), k=min(depth, len(ids)), show_progress=False)
    return {
        query: {ids[row]: score for row, score in zip(rows, values, strict=True)}
        for query, rows, values in zip(queries, found.tolist(), scores.tolist(), strict=True)
    }


def bm25_among(
    texts: Mapping[str, str], queries: Mapping[str, str], lists: Mapping[str, Sequence[str]], k1: float, b: float
) -> dict[str, dict[str, float]]:
    """Each query's own list, best first. Ties keep the list's order."""
    index = _index(texts, k1, b)
    row_of = {id_: row for row, id_ in enumerate(texts)}
    run = {}
    for query, words in zip(queries, _words(queries), strict=True):
        scores = dict.fromkeys(lists[query], 0.0)
        if index and words:
            every = index.get_scores(words)
            scores = {id_: float(every[row_of[id_]]) for id_ in scores}
        run[query] = dict(sorted(scores.items(), key=lambda item: -item[1]))
    return run


def _index(texts: Mapping[str, str], k1: float, b: float) -> Any:
    """None where no text has a word."""
    import bm25s

    logging.getLogger("bm25s").setLevel(logging.WARNING)
    if not any(words := _words(texts)):
        return None
    index = bm25s.BM25(k1=k1, b=b)
    index.index(words, show_progress=False)
    return index


def _words(texts: Mapping[str, str]) -> Any:
    import bm25s
    import Stemmer

    stemmer = Stemmer.Stemmer("english")
    return bm25s.tokenize(list(texts.values()), stopwords="en", stemmer=stemmer, return_ids=False, show_progress=False)
