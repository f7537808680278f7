"""The queries and candidates that calibration fits on."""

import heapq
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...datasets.bm25 import bm25_run
from ...datasets.trec import Run
from ...documents.plan import searchable_text
from ...errors import SkimrankError
from ...pairs.corpus import Candidate
from ...scoring.pipeline import Pipeline
from ...settings import check_range

LEAST_QUERIES = 4
# BM25 runs over a sample of a large store, and over the start of each document, so that its memory is bounded.
_MOST_DOCUMENTS = 20_000
_MOST_CHARACTERS = 20_000
_MOST_PDF_PAGES = 4
_PSEUDO_QUERY_WORDS = (5, 12)


@dataclass(frozen=True)
class RankedList:
    query: str
    candidates: list[Candidate]
    retriever_scores: list[float] | None
    relevance: list[float] | None


def gather_lists(
    pipeline: Pipeline,
    queries: Sequence[str] | Mapping[str, str] | None,
    run: Run | None,
    qrels: Run | None,
    candidates: int,
    most_queries: int,
    seed: int,
) -> list[RankedList]:
    check_range("candidates", candidates, 2)
    check_range("max_queries", most_queries, LEAST_QUERIES)
    if isinstance(queries, str):
        raise SkimrankError("queries must be a list of str, not one str")
    if (run is not None or qrels is not None) and not isinstance(queries, Mapping):
        raise SkimrankError("a run or qrels need queries with ids")
    if pipeline.store.catalogue.count() < 2:
        raise SkimrankError("calibration needs at least two indexed documents")
    chance = random.Random(seed)
    texts = _stored_texts(pipeline, chance) if run is None else {}
    if queries is None:
        queries = drawn_queries(list(texts.values()), most_queries, chance)
    named = queries if isinstance(queries, Mapping) else {str(n): query for n, query in enumerate(queries, 1)}
    # A repeated query would be held out and fitted on at once.
    distinct = {query: id_ for id_, query in named.items() if run is None or len(run.get(id_, ())) > 1}
    usable = list(distinct.values())
    if len(usable) < LEAST_QUERIES:
        raise SkimrankError(
            f"calibration needs {LEAST_QUERIES} distinct queries with two or more candidates; got {len(usable)}"
        )
    chosen = {id_: named[id_] for id_ in chance.sample(usable, min(len(usable), most_queries))}

    textless = [id_ for id_, text in texts.items() if not text.strip()]
    sampled = -(-min(candidates, len(texts)) * len(textless) // len(texts)) if texts else 0
    if run is None:
        run = bm25_run({id_: text for id_, text in texts.items() if text.strip()}, chosen, candidates)
    lists = []
    for id_, query in chosen.items():
        best = heapq.nlargest(candidates - sampled, run[id_], key=run[id_].__getitem__)
        others = textless if best else list(texts)
        ids = best + chance.sample(others, min(candidates - len(best), len(others)))
        scores = [run[id_][document] for document in best] if len(best) == len(ids) else None
        relevance = [qrels[id_].get(document, 0) for document in ids] if qrels and id_ in qrels else None
        lists.append(RankedList(query, pipeline.corpus.stored(ids), scores, relevance))
    return lists


def _stored_texts(pipeline: Pipeline, chance: random.Random) -> dict[str, str]:
    texts = {}
    for id_, key in heapq.nsmallest(
        _MOST_DOCUMENTS, pipeline.store.catalogue.documents(), key=lambda _: chance.random()
    ):
        source = pipeline.corpus.stored_source(key, repr(id_))
        texts[id_] = searchable_text(source, _MOST_PDF_PAGES)[:_MOST_CHARACTERS]
    return texts


def drawn_queries(texts: Sequence[str], count: int, chance: random.Random) -> list[str]:
    """Short runs of words from the documents."""
    texts = [text for text in texts if text.strip()]
    if not texts:
        raise SkimrankError("no indexed document has text to draw queries from; give calibration some queries")
    queries = []
    for _ in range(count):
        words = chance.choice(texts).split()
        length = chance.randint(*_PSEUDO_QUERY_WORDS)
        first = chance.randrange(max(len(words) - length, 0) + 1)
        # In a script with no spaces, a word is a whole paragraph.
        queries.append(" ".join(words[first : first + length])[: 8 * length])
    return queries
