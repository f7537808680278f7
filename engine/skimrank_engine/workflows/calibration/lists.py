"""The queries and candidates that calibration fits on."""

import heapq
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from ...base.page_ids import page_id, split_page
from ...datasets.trec import Run
from ...documents.page_text import text_of_page
from ...errors import SkimrankError
from ...pairs.corpus import Candidate
from ...scoring.pipeline import Pipeline
from ...settings import check_range

T = TypeVar("T")

LEAST_QUERIES = 4
# Queries and spare candidates are drawn from a sample of a large store, and queries from a sample of its pages.
_MOST_DOCUMENTS = 2_000
_MOST_CHARACTERS = 20_000
_MOST_STRETCHES = 16  # of one document, whose file is opened for each
_LEAST_DRAWS = 32  # since a short page gives the same query every time
_PSEUDO_QUERY_WORDS = (5, 12)


@dataclass(frozen=True)
class RankedList:
    id: str  # the query's
    query: str
    ids: list[str]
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
        raise SkimrankError("a run, qrels or a teacher's scores need queries with ids")
    if pipeline.store.catalogue.count() < 2:
        raise SkimrankError("calibration needs at least two indexed documents")
    chance = random.Random(seed)
    stored = _Stored(pipeline, chance) if run is None else None
    if queries is None:
        queries = drawn_queries(stored.texts(most_queries) if stored else [], max(most_queries, _LEAST_DRAWS), chance)
    named = queries if isinstance(queries, Mapping) else {str(n): query for n, query in enumerate(queries, 1)}
    # A repeated query would be held out and fitted on at once.
    distinct = {query: id_ for id_, query in named.items() if run is None or len(run.get(id_, ())) > 1}
    usable = list(distinct.values())
    if len(usable) < LEAST_QUERIES:
        raise SkimrankError(
            f"calibration needs {LEAST_QUERIES} distinct queries with two or more candidates; got {len(usable)}"
        )
    lists = []
    for id_ in chance.sample(usable, min(len(usable), most_queries)):
        scored, textless = stored.retrieve(named[id_], candidates) if stored else ((run or {})[id_], [])
        ids = heapq.nlargest(candidates, scored, key=scored.__getitem__) + textless
        scores = None if textless else [scored[document] for document in ids]
        relevance = [judged(qrels[id_], document) or 0 for document in ids] if qrels and id_ in qrels else None
        lists.append(RankedList(id_, named[id_], ids, pipeline.corpus.stored(ids), scores, relevance))
    return lists


def judged(values: Mapping[str, float], id_: str) -> float | None:
    """A page with no value of its own has its document's."""
    if id_ not in values and (page := split_page(id_)):
        id_, _ = page
    return values.get(id_)


class _Stored:
    """The store as a source of queries and candidates."""

    def __init__(self, pipeline: Pipeline, chance: random.Random) -> None:
        self._pipeline = pipeline
        self._chance = chance
        sample = dict(
            heapq.nsmallest(_MOST_DOCUMENTS, pipeline.store.catalogue.documents(), key=lambda _: chance.random())
        )
        counts = pipeline.store.text.page_counts(list(sample.values()))
        self._with_text = {id_: key for id_, key in sample.items() if counts[key][0] > counts[key][1]}
        self._textless = [id_ for id_ in sample if id_ not in self._with_text]

    def texts(self, most: int) -> list[str]:
        """About so many pages, or stretches of a long text, from anywhere in their documents."""
        ids = list(islice(self._with_text, most))
        each = min(math.ceil(most / max(len(ids), 1)), _MOST_STRETCHES)
        return [text for id_ in ids for text in self._at_most(each, list(self._stretches(id_, each)))]

    def _stretches(self, id_: str, most_pages: int) -> Iterator[str]:
        key = self._with_text[id_]
        source = self._pipeline.corpus.stored_source(key, repr(id_))
        for item, page in self._at_most(most_pages, self._pipeline.store.text.pages_with_text(key)):
            text = text_of_page(source, item, page)
            yield from (text[start : start + _MOST_CHARACTERS] for start in range(0, len(text), _MOST_CHARACTERS))

    def _at_most(self, count: int, values: list[T]) -> list[T]:
        return values if len(values) <= count else self._chance.sample(values, count)

    def retrieve(self, query: str, count: int) -> tuple[dict[str, float], list[str]]:
        """The best pages by BM25, with their scores; and documents with no text, as many as their share of all."""
        documents = len(self._with_text) + len(self._textless)
        textless = self._chance.sample(self._textless, -(-min(count, documents) * len(self._textless) // documents))
        count -= len(textless)
        hits = self._pipeline.store.text.search(query, count) if count else []
        scores = {page_id(hit.id, hit.page): hit.score for hit in hits}
        if len(scores) < count:  # the others share no word with the query
            found = {hit.id for hit in hits}
            others = [id_ for id_ in self._with_text if id_ not in found]
            scores |= dict.fromkeys(self._chance.sample(others, min(count - len(scores), len(others))), 0.0)
        return scores, textless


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
