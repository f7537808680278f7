"""From logits to one ranking: fusion, the cascade, and scores that always agree with the order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import SkimrankError, blame
from ..settings import DEFAULT_RESCORE, Mode, check_choice, check_range
from .fusion import Floats, fuse
from .results import Result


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
        with blame("retriever_scores", TypeError, ValueError, OverflowError):
            scores = np.asarray(self.retriever_scores, np.float64)
        if scores.shape != (candidates,) or not np.isfinite(scores).all():
            raise SkimrankError(f"retriever_scores must be {candidates} finite numbers, one for each candidate")
        return -scores if self.lower_is_better else scores


def rank(
    score: Callable[[Sequence[int], Mode], list[Result]], count: int, options: RankOptions, weight: float
) -> list[Result]:
    """`score` gives the results of the candidates at these indices, in `exact` or `fast` mode."""
    retriever = options.retriever(count)
    if not count:
        return []
    cascades = options.mode == "cascade" and count > options.rescore
    results = score(range(count), "fast" if cascades or options.mode == "fast" else "exact")

    def merits() -> Floats:
        logits = np.array([result.logit for result in results])
        return logits if retriever is None else fuse(logits, retriever, weight)

    merit = merits()
    order = np.argsort(-merit, kind="stable")
    if cascades:
        best, rest = np.sort(order[: options.rescore]), order[options.rescore :]
        for index, result in zip(best.tolist(), score(best.tolist(), "exact"), strict=True):
            results[index] = result
        merit[best] = merits()[best]
        # The rest keep their order and their gaps, below every candidate that was rescored.
        merit[rest] -= max(merit[rest].max() - merit[best].min() + 1e-3, 0)
        order[: options.rescore] = best[np.argsort(-merit[best], kind="stable")]
    order = order[: options.top_k]
    scores = np.minimum.accumulate(np.exp(-np.logaddexp(0, -merit[order])))
    for index, value in zip(order.tolist(), scores.tolist(), strict=True):
        results[index].index, results[index].score = index, value
    return [results[index] for index in order.tolist()]
