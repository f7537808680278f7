"""RidgeRank's score fusion: rank by (1 - weight) * retriever + weight * reranker, each standardised in its list."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Lists: TypeAlias = Sequence[ArrayLike]
# What calibration can be asked to save in place of a number: the estimate without labels, or no weight at all.
WeightRule: TypeAlias = Literal["estimate", "default"]

# The least worst-case loss over a weak and a strong model, by `skimrank_bench.fusion_weight`.
DEFAULT_WEIGHT = 0.2


def standardised(scores: ArrayLike) -> Floats:
    """Constant scores say nothing about order, and become zeros."""
    values = np.asarray(scores, np.float64)
    if values.min() == values.max():
        return np.zeros_like(values)
    values = values / np.abs(values).max()  # so that squares neither overflow nor vanish
    values = values - values.mean()
    return np.asarray(values / (values.std() or 1.0))


def fuse(logits: ArrayLike, retriever_scores: ArrayLike, weight: float) -> Floats:
    """The fused scores, carried back to the logits' mean and spread so that a lone candidate keeps its logit."""
    values = np.asarray(logits, np.float64)
    fused = (1 - weight) * standardised(retriever_scores) + weight * standardised(values)
    return np.asarray(values.mean() + fused * (values.std() if values.min() < values.max() else 1.0))


def beside_fused(logits: Floats, fused_logits: Floats, fused: Floats, weight: float) -> Floats:
    """Scores for candidates that the retriever could not score, on the scale of the `fused` ones.

    Only the model can compare such a candidate with the others. So it keeps its logit, but never passes one that the
    model prefers: at most, it gets what it would with the worst retriever's score among those.
    """
    order = np.argsort(fused_logits)
    retrievers_shares = (fused - weight * fused_logits)[order]
    worst_from = np.append(np.minimum.accumulate(retrievers_shares[::-1])[::-1], np.inf)
    first_preferred = np.searchsorted(fused_logits[order], logits)
    return np.asarray(np.minimum(logits, worst_from[first_preferred] + weight * logits))


def correlation(first: Lists, second: Lists) -> float:
    """Pearson's within each list, averaged. A constant list counts as uncorrelated."""
    return float(np.mean([np.mean(standardised(a) * standardised(b)) for a, b in zip(first, second, strict=True)]))


def best_weight(retriever: float, reranker: float, mutual: float) -> float:
    """From each score's correlation with relevance, and theirs with each other."""
    for_retriever, for_reranker = retriever - mutual * reranker, reranker - mutual * retriever
    if for_retriever > 0 and for_reranker > 0:
        return for_reranker / (for_retriever + for_reranker)
    return float(reranker >= retriever)


def weight_from_labels(retriever: Lists, reranker: Lists, relevance: Lists) -> float | None:
    """None if no list holds both a better and a worse candidate."""
    informative = [lists for lists in zip(retriever, reranker, relevance, strict=True) if standardised(lists[2]).any()]
    if not informative:
        return None
    retriever, reranker, relevance = zip(*informative, strict=True)
    return best_weight(
        correlation(retriever, relevance), correlation(reranker, relevance), correlation(retriever, reranker)
    )


def weight_without_labels(retriever: Lists, reranker: Lists, third: Lists) -> float | None:
    """Assumes that the three scores' errors are independent. None if their correlations rule that out."""
    mutual, with_retriever, with_reranker = (
        correlation(*pair) for pair in ((retriever, reranker), (retriever, third), (reranker, third))
    )
    if min(mutual, with_retriever, with_reranker) <= 0:
        return None
    ratio = with_retriever / with_reranker
    if mutual >= ratio:  # the reranker would be flawless, and the retriever ignored: it shares the third's errors
        return None
    return best_weight(min(mutual * ratio, 1) ** 0.5, (mutual / ratio) ** 0.5, mutual)
