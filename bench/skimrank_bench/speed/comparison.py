"""The figures that take more than one row."""

import math
from collections.abc import Mapping, Sequence

from .job import Job
from .rows import Row
from .systems import INDEXING, OUR_INDEXING, OURS, PEER_INDEXING, PEERS, in_own_dtype, named, products_of

# Below this, two programs differ only in the order of their float32 sums.
_LEAST_ERROR = 1e-3
_STANDARD_ERRORS = 2


def compare_rows(job: Job, rows: Sequence[Row], ceilings: Mapping[str, float]) -> None:
    nearest = {row.system: row for row in reversed(rows) if row.wall_pps}
    for row in rows:
        baseline = PEER_INDEXING if row.system in INDEXING else "transformers"
        row.speedup = speed_ratio(row, nearest.get(baseline))
        if row.system in OURS or row.system in OUR_INDEXING:
            others = [baseline] if row.system in INDEXING else PEERS
            _set_ratios(row, [nearest[name] for name in (*others, in_own_dtype(row.system)) if name in nearest])
        if row.system in OURS:
            set_headline(row, [nearest[name] for name in PEERS if name in nearest])
        if row.system not in INDEXING:
            row.share_of_matrix_rate = ratio(row.tflops_per_second, ceilings.get(_ceiling(row)))
            row.with_vision_pps = _with_vision(job, row, nearest)


def set_headline(row: Row, peers: Sequence[Row]) -> None:
    """Against the fastest peer with the same cache and no larger error, or else the fastest of the most exact."""
    errors = [(peer, peer.rms_error) for peer in peers if peer.cache == row.cache and peer.rms_error is not None]
    if row.rms_error is None or not errors:
        return
    # The ratio of two RMS errors, each from n logits, has a standard error of 1 / sqrt(n).
    noise = 1 + _STANDARD_ERRORS / math.sqrt(row.compared_logits or 1)
    allowed = max(row.rms_error * noise, _LEAST_ERROR)
    least = min(error for _, error in errors)
    row.headline_peer_is_less_exact = least > allowed
    if row.headline_peer_is_less_exact:
        allowed = least * noise
    ratios = [(speed_ratio(row, peer), peer.system) for peer, error in errors if error <= allowed]
    row.headline_speedup, row.headline_peer = min(ratios)


def speed_ratio(row: Row, other: Row | None) -> float | None:
    """By forward time where both have one. Otherwise, and for indexing, by wall clock."""
    if other is None:
        return None
    if row.forward_pps and other.forward_pps and row.system not in INDEXING:
        return row.forward_pps / other.forward_pps
    return ratio(row.wall_pps, other.wall_pps)


def ratio(value: float | None, other: float | None) -> float | None:
    return value / other if value and other else None


def _set_ratios(row: Row, others: Sequence[Row]) -> None:
    ratios = {other.system: speed_ratio(row, other) for other in others}
    row.against = {name: value for name, value in ratios.items() if value}


def _ceiling(row: Row) -> str:
    products = "int8" if row.in_int8 else products_of(row.system)
    return "matrix_tflops" if products == "plain" else f"{products}_matrix_tflops"


def _with_vision(job: Job, row: Row, nearest: Mapping[str, Row]) -> float | None:
    """The rate on documents that were never seen, which have no keys and values yet either."""
    decoders = [row]
    if (ours := OURS.get(row.system)) and ours.mode == "exact":
        tower = nearest.get("indexing-int8" if ours.products == "int8" else "indexing")
        names = (named(ours._replace(prefixes="cold")), named(ours._replace(prefixes="off")))
        decoders += [nearest[name] for name in names if name and name in nearest]
    else:
        tower = nearest.get(PEER_INDEXING) if row.system in PEERS and row.system.startswith("transformers") else None
    rate = next((decoder.forward_pps for decoder in decoders if decoder.cache == "visual tokens"), None)
    if not (row.forward_pps and rate and tower and tower.forward_pps and tower.tokens):
        return None
    return 1 / (1 / rate + job.visual_tokens / tower.tokens / tower.forward_pps)
