"""The fusion weight that calibration saves with a readout."""

from collections.abc import Sequence
from typing import NamedTuple

from ...scoring import fusion
from .lists import RankedList
from .states import Sample


class Estimates(NamedTuple):
    from_labels: float | None
    without_labels: float | None


def estimate_weights(
    lists: Sequence[RankedList], samples: Sequence[Sample], fast: fusion.Lists, exact: fusion.Lists
) -> Estimates:
    """`fast` and `exact` hold each sample's margins, one a window."""
    labelled = []
    scored = []
    for ranked, sample, fast_margins, exact_margins in zip(lists, samples, fast, exact, strict=True):
        if ranked.retriever_scores is None:
            continue
        logits = sample.best_parts(fast_margins)
        scored.append((ranked.retriever_scores, logits, sample.best_parts(exact_margins)))
        if ranked.relevance is not None:
            labelled.append((ranked.retriever_scores, logits, ranked.relevance))
    return Estimates(
        fusion.weight_from_labels(*zip(*labelled, strict=True)) if labelled else None,
        fusion.weight_without_labels(*zip(*scored, strict=True)) if scored else None,
    )


def choose_weight(
    asked: float | fusion.WeightRule | None, estimates: Estimates, saved: float | None
) -> tuple[float | None, str | None]:
    """The weight and where it came from, or two Nones for the default.

    The estimate without labels has to be asked for: `fast` shares `exact`'s errors, so it trusts any model.
    """
    if asked == "default":
        return None, None
    if asked is not None and not isinstance(asked, str):
        return float(asked), "given"
    if asked == "estimate" and estimates.without_labels is not None:
        return estimates.without_labels, "without labels"
    if estimates.from_labels is not None:
        return estimates.from_labels, "from labels"
    return saved, None if saved is None else "saved earlier"
