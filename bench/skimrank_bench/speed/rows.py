"""One line of the results, and the arithmetic from seconds to rates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..flops import Cost


@dataclass
class Row:
    """A figure that does not apply is None. FLOPs and tokens are means for a pair: a query and a whole document."""

    workload: str
    system: str
    weights: str  # "real" or "random"
    tier: str | None = None  # where the documents were
    forward_pps: float | None = None
    with_vision_pps: float | None = None
    wall_pps: float | None = None
    p50_ms: float | None = None
    p99_ms: float | None = None
    speedup: float | None = None  # over transformers: by forward time where there is one, else by wall clock
    tokens: float | None = None
    estimated_tflops: float | None = None
    true_tflops: float | None = None
    executed_tflops: float | None = None
    tflops_per_second: float | None = None
    share_of_matrix_rate: float | None = None
    peak_bytes: int | None = None
    stored_bytes: float | None = None  # that a query reads for each document
    read_gb_per_second: float | None = None
    documents: int | None = None  # that were indexed on the clock
    batch_size: int | None = None
    largest_difference: float | None = None  # of a logit, from skimrank's `exact`
    note: str | None = None

    def set_cost(self, cost: Cost, lengths: Sequence[int], pairs: int) -> None:
        """`lengths` are those of every sequence; a document that is scored in windows has several."""
        self.tokens = sum(lengths) / pairs
        self.estimated_tflops = sum(map(cost.estimated_flops, lengths)) / pairs / 1e12
        self.true_tflops = sum(map(cost.true_flops, lengths)) / pairs / 1e12

    def set_forward(self, seconds: float, executed_flops: float, pairs: int) -> None:
        self.forward_pps = pairs / seconds
        self.executed_tflops = executed_flops / pairs / 1e12
        self.tflops_per_second = executed_flops / seconds / 1e12

    def set_wall(self, latencies: Sequence[float], pairs: int) -> None:
        self.wall_pps = pairs / sum(latencies)
        self.p50_ms, self.p99_ms = (1e3 * np.percentile(latencies, [50, 99])).tolist()

    def set_indexing(self, documents: int, wall_seconds: float, tower_seconds: float) -> None:
        self.documents = documents
        self.wall_pps = documents / wall_seconds
        self.forward_pps = documents / tower_seconds

    def set_difference(self, logits: Sequence[float], reference: Sequence[float]) -> None:
        difference = float(np.abs(np.subtract(logits, reference)).max())
        if np.isfinite(difference):
            self.largest_difference = difference
        else:
            self.note = "its scores are not finite"
