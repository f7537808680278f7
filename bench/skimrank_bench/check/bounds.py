"""Whether logits are right. Both yardsticks come from the same run, so no bound depends on the model's scale."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from skimrank import Result
from skimrank_engine.settings import Mode

from .expected import Logits
from .steps import Outcome, Status

Scored: TypeAlias = list[tuple[tuple[str, str], Result]]  # each result with its query and id

# Two programs that round alike have errors of like size, but each RMS comes from only a few dozen pairs.
_TIMES_ROUNDING = 3
# In float32 transformers has no error to measure, yet sums run in another order.
_LEAST_SHARE_OF_SPREAD = 1e-3


def judge(name: str, results: Scored, expected: Mapping[Mode, Sequence[Logits]]) -> Outcome:
    """`expected` has, for each mode that gave a logit, transformers' float32 logits and those with its roundings."""
    error = _rms(result.logit - expected[result.mode][0][pair] for pair, result in results)
    here = _rms(expected[result.mode][1][pair] - expected[result.mode][0][pair] for pair, result in results)
    overall = _rms(rounded[pair] - right[pair] for right, rounded in expected.values() for pair in right)
    rounding = float(np.max([here, overall]))
    spread = min(_spread(right, {pair for pair, _ in results}) for right, _ in expected.values())
    bound = max(_TIMES_ROUNDING * rounding, _LEAST_SHARE_OF_SPREAD * spread)
    detail = f"error {error:.2g}, bound {bound:.2g}; transformers' own error {rounding:.2g}, spread {spread:.2g}"
    status: Status = "passed"
    if error > bound or not np.isfinite(error):
        status = "failed"
    elif not bound < spread:
        status = "inconclusive"
        detail += "; one logit for all documents would pass too"
    return Outcome(name, status, detail, {"error": error, "bound": bound, "rounding": rounding, "spread": spread})


def _spread(logits: Logits, pairs: Iterable[tuple[str, str]]) -> float:
    """How far a document's logit lies from its query's mean."""
    by_query = defaultdict(list)
    for query, id_ in pairs:
        by_query[query].append(logits[query, id_])
    return _rms(float(np.std(own)) for own in by_query.values())


def _rms(values: Iterable[float]) -> float:
    return float(np.sqrt(np.mean(np.square(list(values)))))
