"""From logits to one ranking: fusion, the cascade, and scores that always agree with the order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from ..base.page_ids import UNPAGED, Id
from ..errors import SkimrankError, blame
from ..settings import DEFAULT_RESCORE, Mode, check_choice, check_range
from .fusion import Floats, beside_fused, fuse
from .results import Ranking, Result


@dataclass(frozen=True)
class RankOptions:
    top_k: int | None = None
    mode: Mode = "exact"
    instruction: str | None = None
    retriever_scores: Sequence[float] | None = None
    lower_is_better: bool = False
    fusion_weight: float | None = None
    rescore: int = DEFAULT_RESCORE
    max_document_tokens: int | None = None
    adapter: str | None = None
    per_page: bool = False
    skip_unknown: bool = False
    unretrieved: int = 0  # so many candidates, at the end, have no retriever's score
    searched_words: str | None = None  # of a search, which scores only a long text's windows that match them best

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, Mode)
        check_range("top_k", self.top_k, 0)
        check_range("fusion_weight", self.fusion_weight, 0, 1)
        check_range("rescore", self.rescore, 1)
        check_range("max_document_tokens", self.max_document_tokens, 8)
        if self.adapter is not None and self.mode != "exact":
            raise SkimrankError("a readout belongs to one adapter, so a request can name another only in exact mode")

    def retriever(self, candidates: int) -> Floats | None:
        """The retriever's scores, checked, with higher better."""
        if self.retriever_scores is None:
            return None
        candidates -= self.unretrieved
        with blame("retriever_scores", TypeError, ValueError, OverflowError):
            scores = np.asarray(self.retriever_scores, np.float64)
        if scores.shape != (candidates,) or not np.isfinite(scores).all():
            raise SkimrankError(f"retriever_scores must be {candidates} finite numbers, one for each candidate")
        return -scores if self.lower_is_better else scores


class Unit(NamedTuple):
    """What a cascade scores again. A text's windows differ between modes, so it is never less than a page."""

    candidate: int  # its position in the request
    page: int | None  # None unless results are pages


def unit_of(index: int, page: int | None, options: RankOptions) -> Unit:
    return Unit(index, (page or UNPAGED) if options.per_page else None)


# The results of these units, or with None of every candidate that is known, in `exact` or `fast` mode.
Score: TypeAlias = Callable[[Sequence[Unit] | None, Mode], list[Result]]


def rank(score: Score, count: int, options: RankOptions, weight: float, ids: Sequence[Id] | None) -> Ranking:
    retriever = options.retriever(count)
    cascades = options.mode == "cascade" and (options.per_page or count > options.rescore)
    results = score(None, "fast" if cascades or options.mode == "fast" else "exact") if count else []
    unknown = []
    if ids and options.skip_unknown:
        known = {result.index for result in results}
        unknown = [id_ for index, id_ in enumerate(ids) if index not in known]
    if not results:
        return Ranking([], unknown)

    merits = partial(_merits, retriever=retriever, weight=weight)
    merit = merits(results)
    if cascades and results[0].mode == "fast":  # a query with an image is scored exactly in any mode
        results, merit = _cascade(results, merit, score, merits, options)
    order = np.argsort(-merit, kind="stable")[: options.top_k]
    scores = np.minimum.accumulate(np.exp(-np.logaddexp(0, -merit[order])))
    ranking = Ranking(map(results.__getitem__, order.tolist()), unknown)
    for result, value in zip(ranking, scores.tolist(), strict=True):
        result.score = value
    return ranking


def _merits(results: list[Result], retriever: Floats | None, weight: float) -> Floats:
    """A page has its candidate's retriever score."""
    logits = np.array([result.logit for result in results], np.float64)
    merit = logits.copy()
    if retriever is not None:
        indices = np.array([result.index for result in results])
        retrieved = indices < len(retriever)
        if retrieved.any():
            merit[retrieved] = fuse(logits[retrieved], retriever[indices[retrieved]], weight)
            merit[~retrieved] = beside_fused(logits[~retrieved], logits[retrieved], merit[retrieved], weight)
    return merit


def _cascade(
    results: list[Result], merit: Floats, score: Score, merits: Callable[[list[Result]], Floats], options: RankOptions
) -> tuple[list[Result], Floats]:
    units = [unit_of(result.index, result.page, options) for result in results]
    order = np.argsort(-merit, kind="stable").tolist()
    best = {units[number] for number in order[: options.rescore]}
    rest = [number for number in order if units[number] not in best]
    exact = score(sorted(best), "exact")
    results = exact + [results[number] for number in rest]
    exact_merit = merits(results)[: len(exact)]
    rest_merit = merit[rest]
    if exact and rest:  # the rest keep their order and their gaps, below all that was rescored
        rest_merit -= max(rest_merit.max() - exact_merit.min() + 1e-3, 0)
    return results, np.concatenate([exact_merit, rest_merit])
