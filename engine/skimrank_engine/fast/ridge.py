"""RidgeRank's centred ridge solve, in float64, with every query held out in turn at the cost of one decomposition."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from ..fusion import Floats

# Candidate penalties, as multiples of the mean eigenvalue of HᵀH, so that they suit any width and count of rows.
PENALTIES = np.logspace(-4, 2, 13)


class Ridge(NamedTuple):
    weights: Floats  # [features]
    penalty: float
    held_out_weights: Floats  # [queries, features]: the fit at the same penalty without that query


def split(rows: Floats, sizes: Sequence[int]) -> list[Floats]:
    return np.split(rows, np.cumsum(sizes)[:-1])


def centred(rows: ArrayLike, sizes: Sequence[int]) -> Floats:
    """Each query's rows, less their mean."""
    return np.concatenate([part - part.mean(axis=0) for part in split(np.asarray(rows, np.float64), sizes)])


def fit_ridge(states: ArrayLike, targets: ArrayLike, sizes: Sequence[int]) -> Ridge:
    """w = (HᵀH + λI)⁻¹Hᵀt on centred states [rows, features] and targets [rows]. `sizes` counts each query's rows."""
    return solve(centred(states, sizes), centred(targets, sizes), sizes)


def solve(states: Floats, targets: Floats, sizes: Sequence[int]) -> Ridge:
    """With no intercept. λ has the least squared error on held-out queries."""
    rows, features = states.shape
    # Either Gram matrix gives H's left singular vectors; the smaller is cheaper.
    gram = states.T @ states if features < rows else states @ states.T
    energies, vectors = scipy.linalg.eigh(gram, driver="evd", check_finite=False)
    alive = energies > energies[-1] * 1e-12
    energies, vectors = energies[alive], vectors[:, alive]
    if not len(energies):
        return Ridge(np.zeros(features), 0.0, np.zeros((len(sizes), features)))
    left = states @ (vectors / np.sqrt(energies)) if features < rows else vectors  # [rows, rank]
    penalties, projected = PENALTIES * energies.sum() / features, left.T @ targets
    shrinkage = energies / (energies + penalties[:, None])  # [penalties, rank]
    residuals = targets[:, None] - left @ (shrinkage * projected).T  # [rows, penalties]

    # Leaving out the rows g turns their residuals e into (I - S_gg)⁻¹e, where S maps targets to predictions.
    errors = []
    for block, residual in zip(split(left, sizes), split(residuals, sizes), strict=True):
        leverage = (block * shrinkage[:, None]) @ block.T  # [penalties, g, g]
        errors.append(np.linalg.solve(np.eye(len(block)) - leverage, residual.T[..., None])[..., 0])
    best = np.square(np.concatenate(errors, axis=1)).sum(axis=1).argmin()
    # And it moves the weights by -(HᵀH + λI)⁻¹H_gᵀ times those errors.
    without = [projected - error[best] @ block for block, error in zip(split(left, sizes), errors, strict=True)]
    solutions = np.stack([projected, *without]) / (energies + penalties[best]) @ left.T @ states
    return Ridge(solutions[0], float(penalties[best]), solutions[1:])
