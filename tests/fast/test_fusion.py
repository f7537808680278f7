import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from skimrank import Part, Result, SkimrankError
from skimrank_engine.scoring import fusion
from skimrank_engine.scoring.ranking import RankOptions, rank

CORRELATION = st.floats(-0.95, 0.95)
LOGIT = st.floats(-60, 60, width=32)


@given(st.floats(0.01, 0.95), CORRELATION, CORRELATION, st.booleans())
def test_the_closed_form_matches_a_sweep(first, second, mutual, swap):
    retriever, reranker = (second, first) if swap else (first, second)
    weights = np.linspace(0, 1, 2001)

    def correlation(w):
        return ((1 - w) * retriever + w * reranker) / np.sqrt((1 - w) ** 2 + w**2 + 2 * w * (1 - w) * mutual)

    weight = fusion.best_weight(retriever, reranker, mutual)
    assert correlation(weight) >= correlation(weights).max() - 1e-9
    assume(min(abs(retriever - mutual * reranker), abs(reranker - mutual * retriever)) > 1e-9)
    assert (0 < weight < 1) == (retriever > mutual * reranker and reranker > mutual * retriever)


def noisy(*spreads):
    random = np.random.default_rng(0)
    truth = random.normal(size=(300, 50))
    return list(truth), *(list(truth + random.normal(size=truth.shape) * spread) for spread in spreads)


def test_both_estimates_match_a_sweep_when_the_noise_is_independent():
    truth, retriever, reranker, third = noisy(1.5, 0.8, 1.0)
    weights = np.linspace(0, 1, 21)
    fused = ([fusion.fuse(s, b, weight) for s, b in zip(reranker, retriever, strict=True)] for weight in weights)
    best = weights[np.argmax([fusion.correlation(lists, truth) for lists in fused])]
    assert fusion.weight_from_labels(retriever, reranker, truth) == pytest.approx(best, abs=0.04)
    assert fusion.weight_without_labels(retriever, reranker, third) == pytest.approx(best, abs=0.04)


def test_estimates_are_withheld_when_the_lists_cannot_support_them():
    truth, retriever, reranker = noisy(1, 1)
    assert fusion.weight_from_labels(retriever, reranker, list(np.zeros_like(truth))) is None
    assert fusion.weight_without_labels(list(-np.array(retriever)), reranker, truth) is None


def test_a_reranker_that_copies_the_third_scores_errors_does_not_silence_the_retriever():
    truth, retriever, teacher = noisy(0.5, 2)
    student = [0.9 * taught + 0.1 * true for taught, true in zip(teacher, truth, strict=True)]
    assert fusion.weight_from_labels(retriever, student, truth) < 0.2
    assert fusion.weight_without_labels(retriever, student, teacher) is None


def ranked(exact, fast=None, weight=0.8, **options):
    def score(units, mode):
        logits = exact if mode == "exact" else fast
        indices = range(len(exact)) if units is None else [unit.candidate for unit in units]
        return [
            Result(index, None, np.nan, logits[index], False, mode, 0, [Part(logits[index], *[None] * 4)], None, (), 0)
            for index in indices
        ]

    return rank(score, len(exact), RankOptions(**options), weight, None)


def order(results):
    return [result.index for result in results]


def test_fusion_s_edge_cases():
    assert order(ranked([1, 2, 3], retriever_scores=[0.1] * 3)) == [2, 1, 0]
    assert order(ranked([0.1] * 3, retriever_scores=[1, 3, 2])) == [1, 2, 0]
    assert order(ranked([1, 2, 3], weight=0, retriever_scores=[5, 7, 6], lower_is_better=True)) == [0, 2, 1]
    assert order(ranked([1, 2, 3], weight=0, retriever_scores=[1e300, -1e300, 0])) == [0, 2, 1]
    assert ranked([-2.0], retriever_scores=[9])[0].score == ranked([-2.0])[0].score
    for bad in ([1], [1, np.nan], ["a", "b"]):
        with pytest.raises(SkimrankError, match="retriever_scores"):
            ranked([1, 2], retriever_scores=bad)


@given(st.lists(st.tuples(LOGIT, LOGIT, LOGIT), min_size=1, max_size=12), st.integers(1, 6), st.booleans())
def test_a_cascade_is_one_consistent_ranking(rows, rescore, fused):
    exact, fast, retriever = map(list, zip(*rows, strict=True))
    options = {"retriever_scores": retriever if fused else None}
    results, first = (
        ranked(exact, fast, mode="cascade", rescore=rescore, **options),
        ranked(exact, fast, mode="fast", **options),
    )
    scores = [result.score for result in results]
    assert scores == sorted(scores, reverse=True)
    assert 0 <= scores[-1] <= scores[0] <= 1
    assert set(order(results[:rescore])) == set(order(first[:rescore]))
    assert sorted(order(results)) == list(range(len(rows)))
    assert [r.logit for r in results] == [(exact if n < rescore else fast)[r.index] for n, r in enumerate(results)]
    if not fused:
        assert order(results[rescore:]) == order(first[rescore:])
        assert [r.logit for r in results[:rescore]] == sorted((r.logit for r in results[:rescore]), reverse=True)
