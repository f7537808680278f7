"""A search of the whole store: BM25 finds pages by their text, and the model reranks them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..base.page_ids import UNPAGED, Pick
from ..documents.picks import read_named
from ..documents.plan import joined_text
from ..documents.source import Document, Limits
from ..errors import SkimrankError
from ..store.hits import PageHit, Textless
from .options import SearchOptions
from .ranking import RankOptions
from .results import Ranking


@dataclass(frozen=True)
class FirstStage:
    hits: list[PageHit]  # best first
    textless: Textless

    @classmethod
    def merged(cls, stages: Sequence["FirstStage"], search: SearchOptions) -> "FirstStage":
        """Of shards. Each is a random sample of the pages, so their BM25 scores are on nearly one scale."""
        hits = sorted((hit for stage in stages for hit in stage.hits), key=lambda hit: (-hit.score, hit.id))
        in_turn = [(turn, page) for stage in stages for turn, page in enumerate(stage.textless.pages)]
        pages = [page for _, page in sorted(in_turn, key=lambda pair: pair[0])]
        count = sum(stage.textless.count for stage in stages)
        return cls(hits[: search.candidates], Textless(pages[: search.textless], count))


def words_of(query: Document, limits: Limits) -> str:
    """What BM25 can use of a query."""
    words = query if isinstance(query, str) else joined_text(read_named(query, "the query", limits))
    if not words.strip():
        raise SkimrankError("a search needs words in its query; for an image alone, use `rank`")
    return words


def rerank(
    words: str, found: FirstStage, options: RankOptions, rank: Callable[[list[Pick], RankOptions], Ranking]
) -> Ranking:
    scores: dict[Pick, float] = {}
    for hit in found.hits:  # two files of one list document may both have the page
        scores.setdefault(_pick(hit), hit.score)
    textless = [pick for pick in dict.fromkeys(map(_pick, found.textless.pages)) if pick not in scores]
    options = replace(
        options,
        retriever_scores=list(scores.values()),
        lower_is_better=False,
        unretrieved=len(textless),
        searched_words=words,
        skip_unknown=True,  # a document may be deleted between the two stages
    )
    return Ranking(rank([*scores, *textless], options), left_out=found.textless.count - len(found.textless.pages))


def _pick(hit: PageHit) -> Pick:
    return Pick(hit.id, hit.page or UNPAGED)
