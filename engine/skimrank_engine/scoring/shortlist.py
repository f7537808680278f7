"""Which windows of a long text a search scores. BM25 finds the text whole, and the model need not read it all."""

import heapq
from collections import Counter
from functools import cache, partial

from ..documents.page_text import text_of_page
from ..pairs.corpus import Candidate, Corpus
from ..pairs.windows import Window
from ..store.postings import K1, rarity
from ..store.terms import count_terms

MOST_WINDOWS = 3


class Shortlist:
    def __init__(self, corpus: Corpus, words: str) -> None:
        self._corpus = corpus
        self._query = count_terms(words)

    def __call__(self, candidate: Candidate, windows: list[Window]) -> list[Window]:
        """In their order. A window of images has no words to judge it by, and stays."""
        of_text = [window for window in windows if window.place.start is not None]
        if len(of_text) <= MOST_WINDOWS:
            return windows
        page_text = cache(partial(text_of_page, self._corpus.source_of(candidate)))
        places = (window.place for window in of_text)
        matches = [self._matches(page_text(place.item, place.page)[place.start : place.end]) for place in places]
        scores = dict(zip(of_text, self._bm25(matches), strict=True))
        best = heapq.nlargest(MOST_WINDOWS, scores, key=scores.__getitem__)
        return [window for window in windows if window in best or window not in scores]

    def _matches(self, text: str) -> dict[int, int]:
        return {term: count for term, count in count_terms(text).items() if term in self._query}

    def _bm25(self, matches: list[dict[int, int]]) -> list[float]:
        """Among these windows, which are nearly all of one length."""
        holders = Counter(term for own in matches for term in own)
        weights = {term: self._query[term] * rarity(count, len(matches)) for term, count in holders.items()}
        return [sum(weights[term] * count / (count + K1) for term, count in own.items()) for own in matches]
