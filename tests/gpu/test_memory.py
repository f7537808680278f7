"""The tiers, and what crosses the bus."""

import gc
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from files import noise
from readouts import with_margin_readout
from skimrank_engine.base.devices import choose_placement
from skimrank_engine.store import tiers as module
from skimrank_engine.store.entry import Entry
from skimrank_engine.store.tiers import Tiers

pytestmark = pytest.mark.gpu

DOCUMENTS = {"a": noise(64, 64), "b": noise(96, 64, 1)}
BUDGETS = {"gpu": {}, "host": {"gpu_cache_bytes": 0}, "disk": {"gpu_cache_bytes": 0, "host_cache_bytes": 0}}


def pinned_bytes():
    return torch.cuda.host_memory_stats()["allocated_bytes.current"]


@pytest.mark.parametrize("tier", BUDGETS)
def test_every_tier_gives_the_cpu_s_scores(load, tmp_path, tier):
    cpu = with_margin_readout(load(device="cpu", dtype="float32"))
    gpu = with_margin_readout(load(store=tmp_path, dtype="float32", prefix_cache=False, **BUDGETS[tier]))
    gpu.index(DOCUMENTS)
    for mode in ("exact", "fast"):
        gpu.score("kul", ids=["a"], mode=mode)
        gpu.engine.tiers.hits.clear()
        got = gpu.score("bal", ids=["a"], mode=mode)
        np.testing.assert_allclose(got, cpu.score("bal", [DOCUMENTS["a"]], mode=mode), atol=5e-3)
        assert +gpu.engine.tiers.hits == {tier: 1}


def test_indexing_pushes_nothing_into_the_caches(load, tmp_path):
    reranker = with_margin_readout(load(store=tmp_path))
    reranker.index({"hot": "bal kul"})
    reranker.score("bal", ids=["hot"], mode="fast")
    tiers = reranker.engine.tiers
    before = tiers.gpu.used, tiers.host.used
    reranker.index(DOCUMENTS)
    assert (tiers.gpu.used, tiers.host.used) == before
    assert all(before)


def test_entries_and_results_are_downloaded_beside_the_compute_stream(load, card):
    with_margin_readout(load()).score("bal", [DOCUMENTS["a"]], mode="fast")
    (stream,) = {stream for direction, stream, _ in card.copies if direction == "down"}
    assert stream != torch.cuda.default_stream()


def test_pinned_memory_stays_in_its_budget_as_sizes_change_and_is_given_back(monkeypatch):
    monkeypatch.setattr(module, "_LEAST_IDLE_BYTES", 0)
    gc.collect()
    torch._C._host_emptyCache()
    budget, before = 8 << 20, pinned_bytes()
    tiers = Tiers(choose_placement("cuda", None), None, 0, budget)
    for size in (1 << 16, 1 << 17, 1 << 18, 1 << 19):
        for number in range(2 * budget // size):
            tiers.put([Entry(f"{size}-{number}", "", torch.zeros(size - 1, dtype=torch.int8))], (), must_write=False)
            assert pinned_bytes() - before <= budget + size
    assert pinned_bytes() - before > budget // 2
    tiers.close()
    assert pinned_bytes() == before


def test_closing_a_reranker_unpins_what_it_held(load):
    gc.collect()
    torch._C._host_emptyCache()
    before = pinned_bytes()
    with load() as reranker:
        reranker.index(DOCUMENTS)
        assert pinned_bytes() > before
    assert pinned_bytes() == before


def test_a_missing_c_compiler_is_named_at_the_start(shallow, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "CC"}
    environment |= {"PATH": str(tmp_path), "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "skimrank", "rank", "bal", "--samples", "--model", shallow]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert ran.stderr.startswith("error: on a GPU, Triton needs a C compiler")


def test_an_exact_prefix_stays_on_the_card_until_it_is_evicted_there(load, card):
    want = load(device="cpu", dtype="float32").score("bal", ["kul", "mir"])
    reranker = load(dtype="float32")
    tiers = reranker.engine.tiers
    cold = reranker.score("bal", ["kul"])
    assert (bool(tiers.gpu.used), tiers.host.used) == (True, 0)
    tiers.gpu.budget = tiers.gpu.used * 3 // 2
    np.testing.assert_allclose(reranker.score("bal", ["mir"]), want[1:], atol=1e-3)
    tiers.hits.clear()
    card.clear()
    np.testing.assert_allclose(warm := reranker.score("bal", ["kul"]), want[:1], atol=1e-3)
    assert (warm == cold, +tiers.hits, card.launches["replay"]) == (True, {"host": 1}, 1)
