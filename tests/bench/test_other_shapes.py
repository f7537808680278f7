"""The benchmark on the families of jina-reranker-m0 and Qwen3-Reranker."""

import pytest

import tiny
from skimrank import SkimrankError
from skimrank_bench.random_model import SHAPES
from skimrank_bench.speed.benchmark import run_benchmark
from skimrank_bench.speed.job import Job
from skimrank_bench.speed.plan import Plan
from skimrank_engine.settings import Settings

SETTINGS = Settings(device="cpu", dtype="float32")
SIZES = {"repetitions": 1, "batch_sizes": [2], "tiers": ["host"]}


def test_jinas_peers_score_its_own_pages_with_its_own_head(monkeypatch):
    monkeypatch.setitem(SHAPES, "jina-reranker-m0", tiny.jina_config())
    rows = ["exact", "transformers", "transformers-kv"]
    plan = Plan("jinaai/jina-reranker-m0", True, workloads=["pages"], rows=rows, candidates=[2], errors=False, **SIZES)
    exact, *peers = run_benchmark(plan, SETTINGS).rows
    assert 740 < exact.tokens < 810  # up to 768 visual tokens, and the prompt
    assert exact.cache == "keys and values"
    assert all(peer.largest_difference < 1e-3 for peer in peers)


def test_a_text_model_is_timed_on_text_and_its_float32_logits_are_kept(monkeypatch, tmp_path, caplog):
    monkeypatch.setitem(SHAPES, "qwen3-reranker-0.6b", tiny.text_config("qwen3", tie_word_embeddings=True))
    opened = []
    open_ = Job.open
    monkeypatch.setattr(
        Job, "open", lambda job, **changes: opened.append(changes.get("dtype")) or open_(job, **changes)
    )

    def run(**plan):
        plan = Plan("Qwen/Qwen3-Reranker-0.6B", True, candidates=[8], work_dir=tmp_path, **SIZES, **plan)
        return run_benchmark(plan, SETTINGS).rows

    exact, peer, *indexing = run(rows=["exact", "transformers", "indexing"])
    assert exact.tokens == pytest.approx(290, abs=12)
    assert peer.largest_error < 1e-3
    assert all("go in as pixels" in row.note for row in indexing)
    assert run(rows=["exact"])[0].rms_error == exact.rms_error
    assert opened.count("float32") == 1
    assert "was indexed with" not in caplog.text
    with pytest.raises(SkimrankError, match="no pages to time"):
        run(workloads=["pages"])
