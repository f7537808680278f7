"""Ranking quality for each query, and how sure a mean of it is. Needs ir_measures."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.stats
from numpy.typing import ArrayLike

from ..errors import blame
from .trec import Run


class Interval(NamedTuple):
    """A mean with its 95% confidence interval."""

    mean: float
    low: float
    high: float


def per_query(run: Run, qrels: Run, measure: str = "nDCG@10") -> dict[str, float]:
    """For the run's judged queries, in its order. Tied documents keep the run's order."""
    import ir_measures

    with blame(f"measure {measure!r}", ValueError, NameError):
        parsed = ir_measures.parse_measure(measure)
    judged = {query: {id_: int(grade) for id_, grade in qrels[query].items()} for query in run if qrels.get(query)}
    # trec_eval compares scores in single precision and breaks ties by id, so it is given ranks.
    orders = {query: sorted(run[query], key=lambda id_: -run[query][id_]) for query in judged}
    ranks = {query: {id_: -float(rank) for rank, id_ in enumerate(order)} for query, order in orders.items()}
    values = {metric.query_id: metric.value for metric in ir_measures.iter_calc([parsed], judged, ranks)}
    return {query: float(values[query]) for query in judged}


def interval(values: ArrayLike) -> Interval:
    """By a seeded percentile bootstrap over queries."""
    sample = np.asarray(values, np.float64)
    if sample.min() == sample.max():
        return Interval(*[float(sample[0])] * 3)
    bounds = scipy.stats.bootstrap((sample,), np.mean, method="percentile", batch=500, rng=np.random.default_rng(0))
    return Interval(float(sample.mean()), *map(float, bounds.confidence_interval))


def paired_difference(system: Mapping[str, float], baseline: Mapping[str, float]) -> Interval:
    return interval([value - baseline[query] for query, value in system.items()])
