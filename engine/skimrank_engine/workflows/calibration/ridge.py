"""RidgeRank's centred ridge solve, in float64. One decomposition also holds out every query and document in turn."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike, NDArray

from ...scoring.fusion import Floats

# Candidate penalties, as multiples of the mean eigenvalue of HᵀH, so that they suit any width and count of rows.
PENALTIES = np.logspace(-4, 2, 13)


class Design:
    """Which query and which document each row is about. A query's rows follow those of the one before."""

    def __init__(
        self, lists: Sequence[Sequence[Hashable]], centre: bool = True, hold_out_documents: bool = True
    ) -> None:
        """Each query's documents. `centre` is off only for comparison."""
        sizes = np.array([len(documents) for documents in lists])
        self._query = np.repeat(np.arange(len(lists)), sizes)
        self._starts = np.cumsum(sizes) - sizes
        self._share = np.repeat(centre / sizes, sizes)  # of a row in its query's mean
        self.by_query = self._groups(self._query.tolist())
        labels = [document for documents in lists for document in documents]
        self.documents = len(set(labels))
        # Of two documents, one alone leaves nothing to compare.
        self.holds_out_documents = hold_out_documents and self.documents > 2
        self.by_document = self._groups(labels) if self.holds_out_documents else self.by_query

    def split(self, rows: Floats) -> list[Floats]:
        return np.split(rows, self._starts[1:])

    def sums(self, rows: Floats) -> Floats:
        return np.add.reduceat(rows, self._starts)

    def centred(self, rows: ArrayLike) -> Floats:
        values = np.asarray(rows, np.float64)
        return np.asarray(values - (self.sums(values)[self._query].T * self._share).T)

    def _groups(self, labels: Iterable[Hashable]) -> list["_Groups"]:
        members = defaultdict(list)
        by_size = defaultdict(list)
        for row, label in enumerate(labels):
            members[label].append(row)
        for group in members.values():
            by_size[len(group)].append(group)
        stacks = []
        for rows in map(np.array, by_size.values()):
            together = self._query[rows][:, :, None] == self._query[rows][:, None]
            centring = np.eye(rows.shape[1]) - together * self._share[rows][:, None]
            stacks.append(_Groups(rows, np.linalg.pinv(centring, 1e-9, hermitian=True)))
        return stacks


class _Groups(NamedTuple):
    """Sets of rows that are held out together, all of one size so that they are solved in one call."""

    rows: NDArray[np.intp]  # [groups, size]
    uncentring: Floats  # [groups, size, size]: C_gg⁺, where C takes away each query's mean


class Ridge(NamedTuple):
    weights: Floats  # [features]
    penalty: float
    without_query: Floats  # [queries, features]: the weights at the same penalty without that query
    without_document: Floats  # [rows]: each centred prediction by the weights that never saw its document


def fit_ridge(states: ArrayLike, targets: ArrayLike, design: Design) -> Ridge:
    """w = (HᵀH + λI)⁻¹Hᵀt on centred states [rows, features] and targets [rows].

    λ has the least squared error on held-out queries or on held-out documents, whichever is worse. Queries alone are
    too kind where lists share documents, because a small λ learns each document by heart.
    """
    states = design.centred(states)
    targets = design.centred(targets)
    rows, features = states.shape
    # Either Gram matrix gives H's left singular vectors; the smaller is cheaper.
    gram = states.T @ states if features < rows else states @ states.T
    energies, vectors = scipy.linalg.eigh(gram, driver="evd", check_finite=False)
    alive = energies > energies[-1] * 1e-12
    energies = energies[alive]
    vectors = vectors[:, alive]
    left = states @ (vectors / np.sqrt(energies)) if features < rows else vectors  # [rows, rank]
    penalties = PENALTIES * energies.sum() / features
    projected = left.T @ targets
    shrinkage = energies / (energies + penalties[:, None])  # [penalties, rank]
    residuals = targets - (shrinkage * projected) @ left.T  # [penalties, rows]

    by_query, by_document = (
        design.centred(_held_out_errors(left, shrinkage, residuals, groups).T).T
        for groups in (design.by_query, design.by_document)
    )
    best = np.maximum(np.square(by_query).sum(axis=1), np.square(by_document).sum(axis=1)).argmin()
    # Leaving out a query's rows g moves the weights by -(HᵀH + λI)⁻¹H_gᵀ times their held-out errors.
    without = projected - design.sums(by_query[best, :, None] * left)
    solutions = np.vstack([projected, without]) / (energies + penalties[best]) @ left.T @ states
    return Ridge(solutions[0], float(penalties[best]), solutions[1:], targets - by_document[best])


def _held_out_errors(left: Floats, shrinkage: Floats, residuals: Floats, partition: list[_Groups]) -> Floats:
    """Leaving out the rows g turns their residuals e into (C_gg - S_gg)⁺e, where S maps targets to predictions.

    That is each row's error against the rows of its query that stayed in, or against its query's mean if none did.
    """
    errors = np.empty_like(residuals)
    for rows, uncentring in partition:
        block = left[rows]  # [groups, size, rank]
        for factors, residual, error in zip(shrinkage, residuals, errors, strict=True):
            leverage = uncentring @ ((block * factors) @ block.transpose(0, 2, 1))
            solved = np.linalg.solve(np.eye(rows.shape[1]) - leverage, uncentring @ residual[rows][..., None])
            error[rows] = solved[..., 0]
    return errors
