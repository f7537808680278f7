"""Scoring for interfaces that hand over (query, document) pairs instead of a query with its candidates."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import TypeVar

from skimrank_engine.api.values import Result
from skimrank_engine.errors import SkimrankError

Q = TypeVar("Q")
D = TypeVar("D")


def score_pairs(rank: Callable[[Q, list[D]], list[Result]], pairs: Iterable[tuple[Q, D]]) -> Iterator[Result]:
    """In the pairs' order. Neighbours that share a query are ranked together, and only they are held in memory."""
    first = 0
    for query, run in groupby(pairs, itemgetter(0)):
        documents = [document for _, document in run]
        try:
            results = rank(query, documents)
        except SkimrankError as error:
            if first:
                error.args = (f"counting from pair {first}, {error}",)
            raise
        for result in sorted(results, key=attrgetter("index")):
            result.index += first
            yield result
        first += len(documents)
