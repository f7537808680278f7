"""From one depth's states to a readout: the ridge vector, then the offset that centring leaves free."""

from dataclasses import dataclass

import numpy as np

from ...scoring.fusion import Floats, correlation
from .ridge import Design, fit_ridge
from .states import States


@dataclass(frozen=True, eq=False)
class Fit:
    weights: Floats  # [2, hidden]
    offset: float
    blank_weight: float
    held_out: list[Floats]  # each query's logits, by the fit that left it out
    without_document: list[Floats]  # and, centred, by the fits that left each document out
    agreement: float  # on held-out queries or on held-out documents, whichever is lower
    error: float


def fit_readout(states: States, blanks: States, targets: States, design: Design, pool_mean: bool) -> Fit:
    """states: [rows, 2, hidden]; blanks: [queries, 2, hidden], with no document; targets: [rows]."""
    used = 2 if pool_mean else 1
    rows = np.asarray(states[:, :used], np.float64).reshape(len(states), -1)
    blank_rows = np.asarray(blanks[:, :used], np.float64).reshape(len(blanks), -1)
    ridge = fit_ridge(rows, targets, design)
    wanted = design.split(targets.astype(np.float64))
    # Each query's margins with no offset, and its margin with no document, by the weights that never saw it.
    margins = [part @ weights for part, weights in zip(design.split(rows), ridge.without_query, strict=True)]
    blank = np.einsum("qf,qf->q", blank_rows, ridge.without_query)
    gaps = np.array([(target - margin).mean() for target, margin in zip(wanted, margins, strict=True)])

    # The margin with no document shows how the query alone moves the states, which is most of the gap.
    terms = np.column_stack([np.ones_like(blank), blank])
    offset, blank_weight = np.linalg.lstsq(terms, gaps)[0]
    shifts = []
    for query, row in enumerate(terms):
        from_others = np.linalg.lstsq(np.delete(terms, query, 0), np.delete(gaps, query))[0]
        shifts.append(row @ from_others)
    held_out = [margin + shift for margin, shift in zip(margins, shifts, strict=True)]
    weights = np.zeros(states.shape[1:])
    weights[:used] = ridge.weights.reshape(used, -1)
    error = float(np.abs(np.concatenate(held_out) - targets).mean())
    without_document = design.split(ridge.without_document)
    agreement = min(correlation(held_out, wanted), correlation(without_document, wanted))
    return Fit(weights, float(offset), float(blank_weight), held_out, without_document, agreement, error)
