"""One line of the results, and the arithmetic from seconds to rates."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..flops import Cost
from .systems import Cache

_NOT_FINITE = "its scores are not finite"


@dataclass
class Row:
    """A figure that does not apply is None. FLOPs and tokens are means for a pair: a query and a whole document."""

    workload: str
    system: str
    weights: str  # "real" or "random"
    tier: str | None = None  # where the documents were
    cache: Cache | None = None
    setting: str | None = None  # of `fast`
    in_int8: bool | None = None  # whether that setting has int8 products of its own
    readout: str | None = None  # the file that the user gave for it
    agreement: float | None = None  # with `exact`, as calibration found it
    forward_pps: float | None = None
    with_vision_pps: float | None = None
    wall_pps: float | None = None
    p50_ms: float | None = None
    p99_ms: float | None = None
    speedup: float | None = None  # over transformers: by forward time where there is one, else by wall clock
    against: dict[str, float] = field(default_factory=dict)  # the same over other rows, by their systems
    headline_speedup: float | None = None
    headline_peer: str | None = None
    headline_peer_is_less_exact: bool | None = None  # since none with this cache was as exact as this row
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
    batches_at_once: int | None = None
    largest_difference: float | None = None  # of a logit, from skimrank's `exact`
    rms_error: float | None = None  # of the logits, from float32
    largest_error: float | None = None
    compared_logits: int | None = None
    note: str | None = None

    def set_cost(self, cost: Cost | None, lengths: Sequence[int], pairs: int) -> None:
        """`lengths` are those of every sequence; a document that is scored in windows has several."""
        self.tokens = sum(lengths) / pairs
        if cost:
            self.estimated_tflops = sum(map(cost.estimated_flops, lengths)) / pairs / 1e12
            self.true_tflops = sum(map(cost.true_flops, lengths)) / pairs / 1e12

    def set_cut(self, share: float, tokens: int) -> None:
        if share:
            self.note = f"{share:.0%} of its pairs are cut at {tokens} tokens"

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
            self.note = _NOT_FINITE

    def set_error(self, logits: Sequence[float], float32: Sequence[float]) -> None:
        errors = np.abs(np.subtract(logits, float32))
        if not np.isfinite(errors).all():
            self.note = _NOT_FINITE
            return
        self.rms_error = float(np.sqrt(np.square(errors).mean()))
        self.largest_error = float(errors.max())
        self.compared_logits = len(errors)
