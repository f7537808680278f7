import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skimrank_engine.fast.fitting import fit_readout
from skimrank_engine.fast.ridge import PENALTIES, fit_ridge

PROBLEMS = st.tuples(st.lists(st.integers(2, 6), min_size=2, max_size=7), st.integers(1, 30), st.integers(0, 999))


def problem(sizes, features, seed):
    random = np.random.default_rng(seed)
    queries = np.repeat(np.arange(len(sizes)), sizes)
    states = random.normal(size=(len(queries), features)) + random.normal(size=(len(sizes), features))[queries] * 3
    return states, states @ random.normal(size=features) + random.normal(size=len(queries)), queries


def least_squares(states, targets, queries, penalty):
    """Ridge as one stacked problem in which each query has its own unpenalised intercept."""
    intercepts, features = queries[:, None] == np.unique(queries), states.shape[1]
    design = np.block(
        [[states, intercepts], [np.sqrt(penalty) * np.eye(features), np.zeros((features, intercepts.shape[1]))]]
    )
    return np.linalg.lstsq(design, np.concatenate([targets, np.zeros(features)]))[0][:features]


@given(PROBLEMS)
def test_weights_match_a_least_squares_solver_with_and_without_each_query(shape):
    states, targets, queries = problem(*shape)
    ridge = fit_ridge(states, targets, shape[0])
    np.testing.assert_allclose(ridge.weights, least_squares(states, targets, queries, ridge.penalty), atol=1e-7)
    for query, weights in enumerate(ridge.held_out_weights):
        rest = queries != query
        np.testing.assert_allclose(
            weights, least_squares(states[rest], targets[rest], queries[rest], ridge.penalty), atol=1e-6
        )


@given(PROBLEMS)
def test_the_penalty_has_the_least_centred_error_on_held_out_queries(shape):
    states, targets, queries = problem(*shape)

    def error(penalty):
        total = 0
        for held in (queries == query for query in np.unique(queries)):
            weights = least_squares(states[~held], targets[~held], queries[~held], penalty)
            total += held.sum() * np.var(targets[held] - states[held] @ weights)
        return total

    energy = sum(held.sum() * states[held].var(0).mean() for held in (queries == q for q in np.unique(queries)))
    assert error(fit_ridge(states, targets, shape[0]).penalty) == pytest.approx(
        min(map(error, PENALTIES * energy)), rel=1e-5
    )


def test_identical_states_give_no_weights():
    assert not fit_ridge(np.ones((6, 3)), np.arange(6), [3, 3]).weights.any()


def test_the_offset_removes_what_the_query_alone_adds():
    random = np.random.default_rng(0)
    documents, blanks = random.normal(size=(40, 6, 2, 5)), random.normal(size=(40, 2, 5)) * 4
    targets = 2 + (documents * random.normal(size=(2, 5))).sum((2, 3)).ravel()
    fit = fit_readout((documents + blanks[:, None]).reshape(-1, 2, 5), blanks, targets, [6] * 40, pool_mean=True)
    assert (fit.offset, fit.blank_weight, fit.agreement, fit.error) == pytest.approx((2, -1, 1, 0), abs=0.01)
