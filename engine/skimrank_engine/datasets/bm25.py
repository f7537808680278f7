"""A first stage for calibration, evaluation and training, where the user brings none."""

import logging
from collections.abc import Mapping


def bm25_run(
    texts: Mapping[str, str], queries: Mapping[str, str], depth: int, k1: float = 1.5, b: float = 0.75
) -> dict[str, dict[str, float]]:
    """Each query's best documents, best first, with English stop words and stemming."""
    import bm25s
    import Stemmer

    logging.getLogger("bm25s").setLevel(logging.WARNING)
    options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("english"), "return_ids": False, "show_progress": False}
    ids = list(texts)
    words = bm25s.tokenize(list(texts.values()), **options)
    if not any(words) or not queries:
        return {query: {} for query in queries}
    index = bm25s.BM25(k1=k1, b=b)
    index.index(words, show_progress=False)
    asked = bm25s.tokenize(list(queries.values()), **options)
    found, scores = index.retrieve(asked, k=min(depth, len(ids)), show_progress=False)
    return {
        query: {ids[row]: score for row, score in zip(rows, values, strict=True)}
        for query, rows, values in zip(queries, found.tolist(), scores.tolist(), strict=True)
    }
