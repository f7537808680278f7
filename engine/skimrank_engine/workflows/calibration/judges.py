"""Whether a setting is good enough: by its agreement, or by labels."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ...scoring.fusion import Floats, Lists
from .fitting import Fit
from .lists import RankedList
from .states import Sample

# With fewer lists that tell a good order from a bad one, a mean NDCG is mostly luck.
LEAST_LABELLED = 30

_CUT = 10  # NDCG@10
_CONFIDENCE = 0.9
_RESAMPLES = 400


class Judge(Protocol):
    def slack(self, fit: Fit) -> float:
        """How much better it is than it must be. Under zero, it is not good enough."""


class ByAgreement:
    def __init__(self, target: float) -> None:
        self._target = target

    def slack(self, fit: Fit) -> float:
        return fit.agreement - self._target


class Labels:
    """NDCG against `exact`'s, over the lists whose candidates are not all equally relevant."""

    def __init__(self, lists: Sequence[RankedList], samples: Sequence[Sample], exact: Lists) -> None:
        self._samples = samples
        self._relevance = {
            index: np.maximum(ranked.relevance, 0)
            for index, ranked in enumerate(lists)
            if ranked.relevance and np.ptp(np.maximum(ranked.relevance, 0))
        }
        self.any = any(ranked.relevance is not None for ranked in lists)
        self._exact = self._ndcg(exact)
        self._losses: dict[Fit, Floats] = {}

    def __len__(self) -> int:
        return len(self._relevance)

    def losses(self, fit: Fit) -> Floats:
        """Each list's, in points, on held-out queries or on held-out documents, whichever is worse."""
        if fit not in self._losses:
            both = [self._exact - self._ndcg(logits) for logits in (fit.held_out, fit.without_document)]
            self._losses[fit] = max(both, key=np.mean)
        return self._losses[fit]

    def seen(self) -> Floats:
        """[fits so far, lists]"""
        return np.array(list(self._losses.values()))

    def _ndcg(self, logits: Lists) -> Floats:
        values = []
        for index, relevance in self._relevance.items():
            order = np.argsort(-self._samples[index].best_parts(logits[index]), kind="stable")
            discounts = 1 / np.log2(2 + np.arange(min(len(order), _CUT)))
            values.append(relevance[order][:_CUT] @ discounts / (np.sort(relevance)[::-1][:_CUT] @ discounts))
        return np.array(values, np.float64) * 100.0


class ByLabels:
    """The luckiest of many settings looks better than it is. So each is held to a bound that covers them all at once.

    That is its mean loss plus so many standard errors as the luckiest gains when the lists are resampled (max-t).
    """

    def __init__(self, labels: Labels, max_loss: float, seed: int) -> None:
        self._labels = labels
        self._max_loss = max_loss
        count = len(labels)
        self._resamples = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), _RESAMPLES) / count
        self._luck = 0, 0.0  # for so many fits

    def slack(self, fit: Fit) -> float:
        losses = self._labels.losses(fit)
        return float(self._max_loss - losses.mean() - self._standard_errors() * _standard_error(losses))

    def _standard_errors(self) -> float:
        seen = self._labels.seen()
        if self._luck[0] != len(seen):
            gains = (seen.mean(1) - self._resamples @ seen.T) / np.maximum(_standard_error(seen), 1e-9)
            self._luck = len(seen), max(float(np.quantile(gains.max(1), _CONFIDENCE)), 0.0)
        return self._luck[1]


def _standard_error(losses: Floats) -> Floats:
    return np.asarray(losses.std(-1, ddof=1) / np.sqrt(losses.shape[-1]))
