"""What is particular to a query that holds images. test_published.py has their scores against transformers."""

import numpy as np
import pytest

from files import encoded, noise, pdf
from readouts import with_margin_readout
from skimrank import SkimrankError
from skimrank_engine.pairs.corpus import owners_of
from skimrank_engine.scoring.queries import read_query

DOCUMENTS = ["The ferry costs 4 euros.", noise(96, 64, 7), [noise(64, 96, 8), "A caption."]]
QUERIES = [noise(64, 64, seed) for seed in range(3)]
ORDERS = pytest.mark.parametrize("order", ["query-first", "document-first"])


@ORDERS
def test_an_image_is_encoded_once_a_request_however_many_batches_it_takes(load, order):
    want = load(order=order).score(QUERIES[0], DOCUMENTS)
    reranker = with_margin_readout(load(order=order, batch_tokens=32, host_cache_bytes=0, gpu_cache_bytes=0))
    model = reranker.engine.model
    tower = model.tower
    grids = []
    model.tower = lambda sheets: grids.extend((sheet.rows, sheet.columns) for sheet in sheets) or tower(sheets)
    results = reranker.rank(QUERIES[0], DOCUMENTS, mode="cascade", rescore=2)
    assert grids.count((2, 2)) == 1
    assert [result.logit for result in results] == pytest.approx(sorted(want, reverse=True), abs=1e-4)
    assert {result.mode for result in results} == {"exact"}


@ORDERS
def test_images_of_one_size_are_told_apart_in_a_shared_batch(load, order):
    reranker = load(order=order, prefix_cache=True)
    queries = [*QUERIES, "ferry fare?"]
    want = [load(order=order, prefix_cache=False).score(query, DOCUMENTS) for query in queries]
    assert np.ptp(want[:3], axis=0).min() > 0.01
    engine = reranker.engine
    candidates = list(engine.corpus.inline(DOCUMENTS))
    pairs = []
    for query in queries:
        route, prompt = engine.router.choose(read_query(query, engine.model, engine.corpus, engine.encoder), None, None)
        windows = [window for (window,) in route.windows(prompt, candidates)]
        pairs += next(route.work(prompt, windows, owners_of(candidates), 10**6)).pairs
    got = engine.scheduler.submit(engine.backend.stage(route.exit), pairs, 1).result()
    np.testing.assert_allclose(np.reshape(got, np.shape(want)), want, atol=1e-3, rtol=0)


def test_every_form_of_a_query_scores_alike(load, tmp_path):
    reranker = load()
    (tmp_path / "query.png").write_bytes(encoded(QUERIES[0]))
    (tmp_path / "query.txt").write_text("fare?")
    want = reranker.score([QUERIES[0], "fare?"], DOCUMENTS)
    assert reranker.score((tmp_path / "query.txt", tmp_path / "query.png"), DOCUMENTS) == pytest.approx(want, abs=1e-5)
    assert reranker.score([encoded(QUERIES[0]), "fare?"], DOCUMENTS) == pytest.approx(want, abs=1e-5)
    assert reranker.score(["fare?"], DOCUMENTS) == pytest.approx(reranker.score("fare?", DOCUMENTS))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (pdf(["fare?"]), "the query: it is text or images"),
        (b"not an image", "the query: "),
        ([], "not blank"),
        ([noise(64, 64)] * 700, "the query is too long"),
    ],
    ids=["pdf", "damaged", "empty", "too many"],
)
def test_a_bad_query_is_refused_before_anything_is_encoded(load, query, message):
    reranker = load()
    reranker.engine.model.tower = None
    with pytest.raises(SkimrankError, match=message):
        reranker.rank(query, DOCUMENTS)
