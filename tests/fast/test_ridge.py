import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skimrank_engine.workflows.calibration.fitting import fit_readout
from skimrank_engine.workflows.calibration.ridge import PENALTIES, Design, fit_ridge

# The size of each list, the features, the documents to draw from (few enough to repeat within a list), and a seed.
PROBLEMS = st.tuples(
    st.lists(st.integers(2, 6), min_size=2, max_size=7) | st.lists(st.integers(2, 6), min_size=9, max_size=12),
    st.integers(1, 30),
    st.sampled_from([2, 3, 6, 24, 60]),
    st.integers(0, 999),
)


def problem(sizes, features, corpus, seed):
    random = np.random.default_rng(seed)
    queries = np.repeat(np.arange(len(sizes)), sizes)
    documents = random.integers(corpus, size=len(queries))
    states = random.normal(size=(len(queries), features)) + random.normal(size=(len(sizes), features))[queries] * 3
    targets = states @ random.normal(size=features) + random.normal(size=len(queries))
    return states, targets, queries, documents


def design(queries, documents, **options):
    return Design([documents[queries == query] for query in np.unique(queries)], **options)


def centred(values, queries):
    return values - np.array([values[queries == query].mean(axis=0) for query in queries])


def least_squares(states, targets, queries, penalty):
    """Ridge as one stacked problem in which each query has its own unpenalised intercept."""
    intercepts, features = queries[:, None] == np.unique(queries), states.shape[1]
    design = np.block(
        [[states, intercepts], [np.sqrt(penalty) * np.eye(features), np.zeros((features, intercepts.shape[1]))]]
    )
    return np.linalg.lstsq(design, np.concatenate([targets, np.zeros(features)]))[0][:features]


def held_out(states, targets, queries, groups, penalty):
    """Each row's centred prediction, by a fit from which its whole group is missing."""
    groups = groups if len(set(groups)) > 2 else queries
    errors = np.empty(len(targets))
    for held in (groups == group for group in np.unique(groups)):
        residuals = targets - states @ least_squares(states[~held], targets[~held], queries[~held], penalty)
        for row in np.flatnonzero(held):
            listed = queries == queries[row]
            errors[row] = residuals[row] - residuals[listed & ~held if (listed & ~held).any() else listed].mean()
    return centred(targets - errors, queries)


@given(PROBLEMS)
def test_weights_match_a_least_squares_solver_with_and_without_each_query_and_document(shape):
    states, targets, queries, documents = problem(*shape)
    ridge = fit_ridge(states, targets, design(queries, documents))
    np.testing.assert_allclose(ridge.weights, least_squares(states, targets, queries, ridge.penalty), atol=1e-7)
    for query, weights in enumerate(ridge.without_query):
        rest = queries != query
        np.testing.assert_allclose(
            weights, least_squares(states[rest], targets[rest], queries[rest], ridge.penalty), atol=1e-6
        )
    wanted = held_out(states, targets, queries, documents, ridge.penalty)
    np.testing.assert_allclose(ridge.without_document, wanted, atol=1e-6)


@given(PROBLEMS)
def test_the_penalty_has_the_least_centred_error_on_the_worse_of_held_out_queries_and_documents(shape):
    states, targets, queries, documents = problem(*shape)

    def error(penalty):
        both = (held_out(states, targets, queries, groups, penalty) for groups in (queries, documents))
        return max(np.square(centred(targets, queries) - predictions).sum() for predictions in both)

    energy = np.square(centred(states, queries)).sum(axis=0).mean()
    assert error(fit_ridge(states, targets, design(queries, documents)).penalty) == pytest.approx(
        min(map(error, PENALTIES * energy)), rel=1e-5
    )


@given(PROBLEMS)
def test_without_centring_it_is_plain_ridge(shape):
    states, targets, queries, documents = problem(*shape)
    ridge = fit_ridge(states, targets, design(queries, documents, centre=False))
    wanted = np.linalg.solve(states.T @ states + ridge.penalty * np.eye(shape[1]), states.T @ targets)
    np.testing.assert_allclose(ridge.weights, wanted, atol=1e-7)


def test_identical_states_give_no_weights():
    assert not fit_ridge(np.ones((6, 3)), np.arange(6), Design(["abc", "abc"])).weights.any()


def test_learning_documents_by_heart_is_not_agreement():
    """Each document has a random state and a random score, so nothing carries over to a new one."""
    random = np.random.default_rng(0)
    states, scores = random.normal(size=(40, 2, 50)), random.normal(size=40)
    lists = np.array([random.choice(40, 8, replace=False) for _ in range(60)])
    given = states[lists.ravel()], np.zeros((60, 2, 50)), scores[lists.ravel()]
    assert fit_readout(*given, Design(np.arange(480).reshape(60, 8)), pool_mean=True).agreement > 0.99
    assert fit_readout(*given, Design(lists), pool_mean=True).agreement < 0.3


def test_the_offset_removes_what_the_query_alone_adds():
    random = np.random.default_rng(0)
    documents, blanks = random.normal(size=(40, 6, 2, 5)), random.normal(size=(40, 2, 5)) * 4
    targets = 2 + (documents * random.normal(size=(2, 5))).sum((2, 3)).ravel()
    fit = fit_readout(
        (documents + blanks[:, None]).reshape(-1, 2, 5),
        blanks,
        targets,
        Design(np.arange(240).reshape(40, 6)),
        pool_mean=True,
    )
    assert (fit.offset, fit.blank_weight, fit.agreement, fit.error) == pytest.approx((2, -1, 1, 0), abs=0.01)
