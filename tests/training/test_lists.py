"""Which queries are held out, and which candidates each stage sees."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skimrank import Limits, SkimrankError
from skimrank.training import Recipe, TrainingData
from skimrank_engine.workflows.training.data import split_queries
from skimrank_engine.workflows.training.documents import Pool
from skimrank_engine.workflows.training.lists import Example, draw_lists
from skimrank_engine.workflows.training.stages import TrainingStage

DOCUMENTS = {"a": "ferry fare island", "b": "ferry fare", "c": "ferry", "d": "owls", "e": "ferry fare island winter"}
QUERY = "ferry fare island"
DATA = TrainingData(DOCUMENTS, {"t": QUERY, "h": "owls"}, {"t": {"c": 1, "a": 2, "b": 0}}, {"h": {"d": 1}})


def lists(data, **recipe):
    pool = Pool(data.documents, Limits())
    return draw_lists(
        data, Recipe(**recipe), pool, Pool(data.eval_documents, Limits()) if data.eval_documents else pool
    )


def test_negatives_are_the_best_documents_that_are_not_relevant():
    drawn = [lists(DATA, negatives=2, seed=seed).contrasted[0].documents for seed in range(8)]
    assert {tuple(documents) for documents in drawn} == {("a", "e", "b"), ("c", "e", "b")}


def test_evaluation_documents_stay_apart_and_no_answer_is_slipped_in():
    others = {"x": "owls owls", "y": "owls and the ferry fare", "z": "nothing"}
    drawn = lists(replace(DATA, eval_documents=others, eval_qrels={"h": {"z": 1}}), eval_candidates=2)
    assert drawn.held_out == [Example("h", "owls", ["x", "y"])]
    assert set(drawn.distilled[0].documents + drawn.contrasted[0].documents) <= set(DOCUMENTS)


def test_a_file_of_scores_chooses_stage_1s_candidates_and_a_run_the_negatives():
    run = {"t": {"b": 1, "d": 2}, "h": {"a": 1, "d": 3}}
    drawn = lists(replace(DATA, run=run, teacher_scores={"t": {"e": 0.5, "d": -1}}))
    assert sorted(drawn.distilled[0].documents) == ["d", "e"]
    assert drawn.contrasted[0].documents[1:] == ["d", "b"]
    assert drawn.held_out[0].documents == ["d", "a"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"eval_qrels": {"t": {"a": 1}}}, "overlap the training queries.*'t'"),
        ({"queries": {"t": QUERY, "h": " Ferry  fare, island?"}}, "overlap the training queries.*'h'"),
        ({"eval_queries": {"h": QUERY.upper()}}, "overlap the training queries.*'h'"),
        ({"qrels": {"other": {"a": 1}}}, "training qrels give none of the queries"),
        ({"eval_qrels": {"h": {"d": 0}}}, "evaluation qrels give none of the queries"),
        ({"eval_qrels": None}, "no query is left to train on"),
        ({"eval_qrels": None, "eval_documents": DOCUMENTS}, "need their own queries"),
        ({"run": {"other": {"a": 1, "b": 2}}}, "no query has two or more candidates"),
        ({"queries": [QUERY]}, "a mapping from id to text"),
        ({"documents": iter(DOCUMENTS.items())}, "more than once"),
        ({"documents": [("a", "x"), ("a", "y")]}, "duplicate id: 'a'"),
    ],
)
def test_unusable_data_is_refused(changes, message):
    with pytest.raises(SkimrankError, match=message):
        lists(replace(DATA, **changes))


def test_without_training_labels_the_evaluation_queries_are_not_trained_on():
    drawn = lists(replace(DATA, qrels=None))
    assert ([example.id for example in drawn.distilled], drawn.contrasted) == (["t"], [])


@given(st.lists(st.sampled_from(["owl", "Owl?", "ferry", "ferry ", "fare", "c++", "c#"])), st.integers(0, 99))
def test_a_query_asked_twice_falls_on_one_side(texts, seed):
    queries = {str(n): text for n, text in enumerate(["x", "y", *texts])}
    training, held = split_queries(TrainingData(DOCUMENTS, queries), Recipe(seed=seed))
    assert held
    assert training | held == queries
    assert {text.lower().strip("? ") for text in held.values()}.isdisjoint(
        text.lower().strip("? ") for text in training.values()
    )


@given(st.integers(1, 30), st.integers(1, 9), st.integers(1, 3))
def test_each_epoch_sees_every_query_once_at_a_rate_that_peaks(count, size, epochs):
    stage = TrainingStage("stage 1", list(range(count)), None, epochs, 0.5)
    steps = stage.batches(size, seed=0)
    seen = [example for batch in steps for example in batch]
    assert [sorted(seen[first : first + count]) for first in range(0, len(seen), count)] == [stage.examples] * epochs
    rates = [stage.rate(step, len(steps)) for step in range(len(steps))]
    assert 0 < min(rates) <= max(rates) == 0.5


@pytest.mark.parametrize(
    "choices", [{"rank": 0}, {"stage1_learning_rate": float("nan")}, {"stage1_epochs": 0, "stage2_epochs": 0}]
)
def test_a_bad_recipe_is_refused(choices):
    with pytest.raises(SkimrankError, match=next(iter(choices))):
        Recipe(**choices)
