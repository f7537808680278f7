"""Whatever holds a caller's ids, documents or scores gives what a list gives, or a refusal that says why."""

import copy
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tqdm import tqdm

from skimrank import DocumentFiles, Reranker, SkimrankError

DOCUMENTS = {"a": "The ferry costs 4 euros.", "b": "Owls hunt.", "c": "A bridge."}
IDS, TEXTS = list(DOCUMENTS), list(DOCUMENTS.values())


@pytest.fixture(scope="module")
def reranker(qwen):
    with Reranker(qwen, dtype="float32") as reranker:
        reranker.index(DOCUMENTS)
        yield reranker


@pytest.mark.parametrize(
    "holder",
    [
        iter,
        tuple,
        np.array,
        pa.array,
        lambda items: pd.Series(items, [7, 0, 1]),
        lambda items: dict.fromkeys(items).keys(),
    ],
)
def test_any_holder_gives_a_lists_results(reranker, holder):
    scores = [3.0, 1.0, 2.0]
    for name, items in (("ids", IDS), ("documents", TEXTS)):
        want = reranker.rank("ferry", **{name: items}, retriever_scores=scores)
        got = reranker.rank("ferry", **{name: holder(items)}, retriever_scores=holder(scores))
        assert got == want
        assert [type(result.id) for result in got] == [type(result.id) for result in want]
        assert list(reranker.score("ferry", **{name: holder(items)})) == list(reranker.score("ferry", **{name: items}))


def test_a_set_serves_unless_its_order_would_matter(reranker):
    want = [result.id for result in reranker.rank("ferry", ids=reranker.ids())]
    assert [result.id for result in reranker.rank("ferry", ids=set(IDS))] == want
    with pytest.raises(SkimrankError, match="a set has no order"):
        reranker.score("ferry", ids=set(IDS))
    with pytest.raises(SkimrankError, match="a set has no order"):
        reranker.rank("ferry", set(TEXTS), retriever_scores=[1, 2, 3])


@pytest.mark.parametrize(
    "given", [pd.DataFrame({"text": TEXTS}), DOCUMENTS.items(), DocumentFiles([]), 7, np.array("a")]
)
def test_what_is_no_list_of_documents_is_refused(reranker, given):
    with pytest.raises(SkimrankError, match="documents must be a list"):
        reranker.rank("ferry", given)


@pytest.mark.parametrize(
    "given",
    [["ferry", "owls"], ["ab", "cd"], "ab", [{"id": "x", "text": "y"}], [("x", "y", "z")], None, pd.DataFrame()],
)
def test_what_has_no_ids_is_not_indexed(reranker, given):
    with pytest.raises(SkimrankError, match="must map ids to documents"):
        reranker.index(given)
    assert list(reranker.ids()) == IDS


def test_indexing_and_deleting_take_any_holder(load):
    reranker = load()
    for given in (pd.Series(DOCUMENTS), np.array(list(DOCUMENTS.items())), zip(IDS, TEXTS, strict=True)):
        reranker.index(given)
        assert list(reranker.score("ferry", ids=IDS)) == list(reranker.score("ferry", TEXTS))
        reranker.delete(reranker.ids())
        assert reranker.count() == 0
    with pytest.raises(SkimrankError, match="only once"):
        reranker.index(tqdm(iter(DOCUMENTS.items()), disable=True))


def test_ids_outlive_the_name_of_their_reranker(load, qwen, tmp_path):
    load(store=tmp_path).index(DOCUMENTS)
    ids = Reranker(qwen, store=tmp_path).ids()
    assert list(ids) == IDS


def test_copies_share_the_reranker_and_pickling_says_what_to_do(reranker):
    assert copy.copy(reranker) is copy.deepcopy({"adapter": reranker})["adapter"] is reranker
    with pytest.raises(TypeError, match="make one in each process"):
        pickle.dumps(reranker)
