"""The ways in which rerankers give wrong scores without an error."""

from concurrent.futures import ThreadPoolExecutor
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import torch

from files import noise, pdf
from skimrank import NotFiniteError, SkimrankError, UnknownIdError
from skimrank_engine.runtime.scheduler import Stage

QUERY = "ferry fare?"
MIXED = ["The ferry costs 4 euros.", noise(96, 64), ["A caption.", noise(64, 64, 1)], "Owls hunt at night."]


def test_rank_is_best_first_and_agrees_with_score(load):
    reranker = load()
    logits, results = reranker.score(QUERY, MIXED), reranker.rank(QUERY, MIXED)
    assert logits.dtype == np.float32
    assert len(set(logits)) == 4
    assert [result.index for result in results] == np.argsort(-logits).tolist()
    assert [result.score for result in results] == pytest.approx([1 / (1 + np.exp(-r.logit)) for r in results])
    assert reranker.rank(QUERY, MIXED, top_k=2) == results[:2]
    assert (reranker.rank(QUERY, []), reranker.score(QUERY, ids=[]).shape) == ([], (0,))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.1)])
def test_a_score_does_not_depend_on_the_other_candidates(load, dtype, tolerance):
    receipt, others = noise(96, 160), [noise(32 * (2 + n % 5), 32 * (2 + n % 3), n + 1) for n in range(99)]
    (alone,) = load(dtype=dtype).score(QUERY, [receipt])
    reranker = load(dtype=dtype, batch_tokens=300)
    cold, cached = reranker.score(QUERY, [receipt, *others])[0], reranker.score(QUERY, [*others, receipt])[-1]
    assert [cold, cached] == pytest.approx([alone, alone], abs=tolerance)


def test_the_head_is_computed_once_a_query(load, monkeypatch):
    reranker, fresh = load(batch_tokens=20), []
    run = reranker.engine.model.decoder.run
    monkeypatch.setattr(
        reranker.engine.model.decoder, "run", lambda batch, depth: fresh.append(batch.fresh) or run(batch, depth)
    )
    np.testing.assert_allclose(reranker.score(QUERY, MIXED), load().score(QUERY, MIXED), atol=1e-4)
    assert fresh[0] > 0
    assert fresh[1:] == [0, 0, 0]


def test_scores_are_identical_across_runs_and_restarts(load, tmp_path):
    first = load(dtype="bfloat16", store=tmp_path, batch_tokens=40)
    runs = [first.score(QUERY, MIXED).tolist() for _ in range(3)]
    restarted = load(dtype="bfloat16", store=tmp_path, batch_tokens=40)
    assert runs == [restarted.score(QUERY, MIXED).tolist()] * 3
    assert "tower" not in vars(restarted.engine.model), "stored documents are not encoded again"


def test_large_logits_keep_their_order_and_ties_go_to_the_lower_index(load, monkeypatch):
    reranker, logits = load(dtype="bfloat16"), {"x": 7.0, "xx": 8.0, "xxx": 18.0, "xxxx": 19.0}
    stub = Stage("exact", 100, lambda pairs: lambda: [logits["x" * pair.window.place.end] for pair in pairs])
    monkeypatch.setattr(reranker.engine.backend, "stage", lambda exit_: stub)
    for documents in permutations(logits):
        results = reranker.rank(QUERY, documents)
        assert [result.logit for result in results] == [19, 18, 8, 7]
        assert results[0].score > results[1].score
    assert [result.index for result in reranker.rank(QUERY, ["x", "xx", "x", "xx"])] == [1, 3, 0, 2]


def test_a_page_that_encodes_to_infinity_is_an_error_and_is_not_cached(load, tmp_path):
    reranker, images = load(store=tmp_path), [noise(64, 64), noise(96, 64, 1), noise(64, 64, 2)]
    tower = reranker.engine.model.tower

    def spoiled(sheets):
        features = tower(sheets)
        features[0, 5, 0] = torch.inf
        return features

    reranker.engine.model.tower = spoiled
    with pytest.raises(NotFiniteError, match="document 1"):
        reranker.score(QUERY, images)
    assert len(list(tmp_path.rglob("*.safetensors"))) == 2
    reranker.engine.model.tower = tower
    np.testing.assert_allclose(reranker.score(QUERY, images), load().score(QUERY, images), atol=1e-4)


def test_empty_documents_get_finite_scores(load):
    results = load(text_as="pixels").rank(QUERY, ["", " \n", "Oslo is in Norway.", []])
    assert sorted(result.index for result in results) == [0, 1, 2, 3]
    assert np.isfinite([result.logit for result in results]).all()


def test_parts_are_not_documents(load):
    reranker, texts = load(max_pixels=20_000), ["one", "two", "three"]
    results = sorted(reranker.rank(QUERY, [MIXED[2], pdf(texts), "text"]), key=lambda result: result.index)
    assert [[part.page for part in result.parts] for result in results] == [[None], [1, 2, 3], [None]]
    alone = reranker.score(QUERY, [pdf([text]) for text in texts])
    assert [part.logit for part in results[1].parts] == pytest.approx(alone, abs=1e-4)
    assert (results[1].page, results[1].logit) == (alone.argmax() + 1, pytest.approx(alone.max(), abs=1e-4))


def test_a_str_is_text_even_when_it_names_a_file(load, tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbffirst line\r\nsecond line\r\n\r\n")
    as_file, as_name, as_text = load().score(QUERY, [path, str(path), "first line\nsecond line"])
    assert as_file == as_text != as_name


def test_eight_threads_share_a_two_page_cache(load):
    images = [noise(64, 64, seed) for seed in range(17)]
    want, reranker = load().score(QUERY, images), load(host_cache_bytes=15_000, gpu_cache_bytes=9_000)
    with ThreadPoolExecutor(8) as pool:
        for first, got in enumerate(pool.map(lambda n: reranker.score(QUERY, images[n : n + 10]), range(8))):
            np.testing.assert_allclose(got, want[first : first + 10], atol=1e-4)
    assert 0 < reranker.engine.tiers.host.used <= 15_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"query": " ", "documents": ["a"]}, "query must be a str, and not blank"),
        ({"documents": "abc"}, "documents must be a list"),
        ({"documents": ["a", 7]}, "document 1: a document is a str"),
        ({"documents": ["a" * 4_000_001]}, "over the limit of 4,000,000"),
        ({"documents": [Path("absent.txt")]}, "absent.txt: No such file"),
        ({"documents": ["a"], "ids": ["a"]}, "either documents or ids"),
        ({"ids": "abc"}, "not one str"),
        ({"documents": ["a"], "mode": "quick"}, "mode must be one of"),
        ({"documents": ["a"], "top_k": -1}, "top_k must be at least 0"),
        ({"documents": ["a"], "adapter": "legal"}, "unknown adapter"),
    ],
)
def test_bad_requests_name_their_cause(load, arguments, message):
    with pytest.raises(SkimrankError, match=message):
        load().rank(**{"query": QUERY} | arguments)


def test_an_unknown_id_is_named(load):
    (reranker := load()).index({"a": "text"})
    with pytest.raises(UnknownIdError, match="'b', 'c'"):
        reranker.rank(QUERY, ids=["a", "b", "c"])


def test_a_closed_reranker_says_so(load):
    (reranker := load()).close()
    with pytest.raises(SkimrankError, match="closed"):
        reranker.rank(QUERY, ["a"])
