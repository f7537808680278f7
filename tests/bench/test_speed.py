"""That the benchmark measures the right things. No test here depends on how fast anything is."""

import json
import sys
from dataclasses import replace
from itertools import product
from statistics import fmean
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

import tiny
from check_programmes import shrink
from skimrank_bench.random_model import SHAPES
from skimrank_bench.speed import benchmark
from skimrank_bench.speed.benchmark import run_benchmark
from skimrank_bench.speed.executed import executed_flops
from skimrank_bench.speed.job import Job, pair_batches
from skimrank_bench.speed.padded import Runner, best_batch_size
from skimrank_bench.speed.plan import Plan
from skimrank_bench.speed.rows import Row
from skimrank_bench.speed.timing import Stopwatch
from skimrank_bench.speed.vllm_peer import stock_prompt
from skimrank_bench.speed.workloads import documents_like, make_workload
from skimrank_bench.text_models import TEXT_MODELS
from skimrank_engine.settings import Settings

MINILM = "ms-marco-MiniLM-L6-v2"


def rows_of(model, settings=None, **plan):
    plan = Plan(str(model), **{"candidates": [2], "repetitions": 1, "batch_sizes": [2], "tiers": ["host"]} | plan)
    return {row.system: row for row in run_benchmark(plan, Settings(dtype="float32", **settings or {})).rows}


def lengths(load, model, workload):
    reranker = load(model, text_as="pixels", max_pixels=workload.settings.max_pixels)
    prompt = reranker.engine.router.whole(None).prompt(workload.timed[0].query)
    candidates = reranker.engine.corpus.inline(list(workload.documents.values()))
    return [len(prompt.head) + candidate.outline.length + len(prompt.tail) for candidate in candidates]


@pytest.fixture(scope="module")
def job(qwen, tmp_path_factory):
    settings = Settings(qwen, store=tmp_path_factory.mktemp("store"), dtype="float32", text_as="pixels")
    return Job(Plan(), make_workload("passages", settings, 2, 30, 1, 0))


def test_a_whole_run_at_the_command_line(cli, monkeypatch, tmp_path):
    monkeypatch.setitem(SHAPES, "tiny", tiny.config("qwen"))
    small = TEXT_MODELS[MINILM].config | {"num_hidden_layers": 1, "hidden_size": 24, "max_position_embeddings": 300}
    monkeypatch.setitem(TEXT_MODELS, MINILM, TEXT_MODELS[MINILM]._replace(config=small))
    for module in ("bm25s", "ir_measures", "loky", "pypdfium2", "vllm", "openvino"):
        monkeypatch.setitem(sys.modules, module, None)
    names = ("exact", "fast", "transformers", "indexing", MINILM, "zerank-2", "stock-vllm", "fast-vllm")
    names += ("exact-cold", "exact-no-prefix", "transformers-kv", "openvino")
    ran = cli(
        *("bench", "--random-weights", "--model", "tiny", "--dtype", "float32", "--candidates", 3, "--repetitions", 2),
        *("--depth", 2, "--tier", "disk", "--tier", "host", "--paper", *(f"--row={name}" for name in names)),
        *("--output", tmp_path / "speed.json", "--plot", tmp_path / "speed.png"),
    )
    assert ran.status == 0, ran.err
    report = json.loads((tmp_path / "speed.json").read_text())
    rows = {(row["system"], row["tier"]): row for row in report["rows"]}
    exact, fast, baseline = rows["exact", "host"], rows["fast", "host"], rows["transformers", None]

    assert {row["weights"] for row in rows.values()} == {"random"}
    assert baseline["largest_difference"] < 1e-3
    assert exact["speedup"] == exact["forward_pps"] / baseline["forward_pps"]
    assert (exact["headline_peer"], exact["headline_speedup"]) == ("transformers", exact["speedup"])
    assert baseline["rms_error"] <= baseline["largest_error"] < 1e-3 < fast["rms_error"]
    assert fast["headline_peer"] is None  # no peer has its cache
    assert "the query comes first" in rows["transformers-kv", None]["note"]
    assert not [system for system, _ in rows if system in ("exact-cold", "exact-no-prefix")]
    assert 'pip install ".[openvino]"' in rows["openvino", None]["note"]
    assert exact["with_vision_pps"] < exact["forward_pps"]
    assert fast["executed_tflops"] < exact["executed_tflops"] < exact["true_tflops"] <= baseline["executed_tflops"]
    assert exact["stored_bytes"] == baseline["stored_bytes"] > fast["stored_bytes"] > 0
    for name in ("exact", "fast"):
        assert rows[name, "disk"]["p99_ms"] >= rows[name, "disk"]["p50_ms"] > 0
        assert rows[name, "disk"]["note"] is rows[name, "host"]["note"] is None  # every read came from its tier
    assert rows["indexing", None]["tokens"] == rows["transformers-indexing", None]["tokens"]
    assert "cut at 300 tokens" in rows[MINILM, None]["note"]
    assert "only with real weights" in rows["zerank-2", None]["note"]
    assert all('pip install ".[vllm]"' in rows[name, None]["note"] for name in ("stock-vllm", "fast-vllm"))
    assert report["machine"]["versions"]["torch"] in torch.__version__
    measured, published = ran.out.split("Published by RenderRank")
    assert "RenderRank" not in measured
    assert "76.8" in published
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")


def test_transformers_scores_the_same_tiles_and_windows(smol):
    rows = rows_of(smol, workloads=["long"], rows=["transformers"])
    assert rows["transformers"].largest_difference < 1e-3
    assert rows["transformers"].tokens == pytest.approx(4000, rel=0.2)


def test_transformers_scores_a_collection_with_an_adapter_and_a_cut(qwen, lora, collection):
    settings = {"adapter": lora, "max_length": 190}
    rows = rows_of(qwen, settings, workloads=[str(collection)], rows=["transformers"], repetitions=3)
    assert rows["transformers"].largest_difference < 1e-3


@hypothesis_settings(max_examples=4)
@given(seed=st.integers(0, 1000), query_tokens=st.integers(5, 40))
def test_no_query_repeats_and_the_seed_varies_the_documents(qwen, seed, query_tokens):
    one, other = (make_workload("passages", Settings(qwen), 4, query_tokens, 20, s) for s in (seed, seed + 1))
    queries = [request.query for request in one.timed] + one.spare_queries
    assert len(set(queries)) == len(queries)
    assert not set(one.documents.values()) & set(other.documents.values())


@pytest.mark.parametrize("family", ["qwen", "smol"])
def test_passages_have_the_papers_mean_and_mixed_lengths(request, load, family):
    model = request.getfixturevalue(family)
    workload = make_workload("passages", Settings(model), 40, 30, 1, 0)
    tokens = lengths(load, model, workload)
    assert fmean(tokens) == pytest.approx(290, abs=5)
    assert max(tokens) > 1.8 * min(tokens)
    assert len(load(model).engine.model.prompter.prompt(workload.timed[0].query, None, "document-first").tail) == 30


def test_a_gpu_indexes_a_thousand_distinct_passages(qwen):
    workload = make_workload("passages", Settings(qwen), 4, 30, 1, 0)
    documents = documents_like(workload, Plan().index_count("passages", on_gpu=True), 0)
    assert len(set(documents.values())) == 1000


@pytest.mark.parametrize(("count", "found"), [(1, 1), (7, 7), (1000, 12)])
def test_indexing_draws_on_a_collections_whole_corpus(qwen, collection, count, found):
    workload = make_workload(str(collection), Settings(qwen), 2, 30, 1, 0)
    assert len(documents_like(workload, count, 0)) == found


def test_pages_span_their_range(load, qwen):
    workload = make_workload("pages", Settings(qwen), 4, 30, 1, 0)
    visual = [page.width * page.height // 32**2 for page in workload.documents.values()]
    assert 1260 <= min(visual) < 1450 < 1600 < max(visual) <= 1800
    assert len({whole - own for whole, own in zip(lengths(load, qwen, workload), visual, strict=True)}) == 1


@pytest.mark.parametrize("mode", ["exact", "fast"])
def test_executed_flops_are_the_products_that_run(job, monkeypatch, mode):
    """Attention is left out on both sides, since the twin multiplies masked parts too."""
    monkeypatch.setattr("skimrank_kernels.cpu.onednn._AVAILABLE", False)  # the counter does not know its operators
    with job.open(device="cpu") as reranker:
        engine, readout = reranker.engine, None
        if mode == "fast":
            readout = reranker.calibrate(job.workload.spare_queries, order="document-first", depth=3, keep=0.5).readout
        route = engine.router.fast(readout) if readout else engine.router.exact(None)
        (pairs,), ending = pair_batches(reranker, job.workload.timed[0], route), engine.backend.runner(route.exit)

        def count():
            packed = ending.pack(pairs)
            with FlopCounterMode(display=False) as counter:
                ending.forward(packed)
            return counter.get_flop_counts()["Global"]

        counted = engine.scheduler.call(count)
    shape = job.cost.shape
    wider = replace(shape, hidden=2 * shape.hidden)  # doubles every product, and leaves attention as it is
    products = executed_flops(wider, pairs, route) - executed_flops(shape, pairs, route)
    assert products == pytest.approx(counted[torch.ops.aten.mm], rel=1e-3)


def test_stock_vllm_gets_one_pad_an_image(job):
    pair = job.timed[0][0]
    ids, ((features, rows, columns),) = stock_prompt(job, pair)
    at, pad = ids.index(job.prompter.image_token), [job.prompter.image_token]
    assert ids[:at] + pad * rows * columns + ids[at + 1 :] == [
        *pair.prompt.head.ids,
        *pair.window.ids,
        *pair.prompt.tail.ids,
    ]
    assert (features.shape[1], columns) == (rows * columns, 28)


def test_rows_take_turns_and_each_keeps_its_fastest_round(qwen, monkeypatch):
    turns, rates = [], iter([5, 1, 4, 3, 6, 2])

    def timer(job, row):
        turns.append(row.system)
        row.wall_pps = next(rates)

    monkeypatch.setitem(benchmark._ON_THIS_THREAD, "exact", timer)
    monkeypatch.setitem(benchmark._ON_OWN_THREAD, "transformers", timer)
    rows = rows_of(qwen, rows=["exact", "transformers"], rounds=3)
    assert turns == ["exact", "transformers"] * 3
    assert (rows["exact"].wall_pps, rows["transformers"].wall_pps, rows["exact"].speedup) == (6, 3, 2)


def test_a_peers_batch_size_also_suits_its_most_uneven_list(job, monkeypatch):
    """Here a batch costs its padded tokens and a launch, so even lists want one batch and the uneven one does not."""
    spent = []
    peer = SimpleNamespace(cost=job.cost, length=int, collate=list)
    peer.forward = lambda batches: [spent.append(max(own) * len(own) + 20) or torch.zeros(len(own)) for own in batches]
    monkeypatch.setattr(Stopwatch, "_mark", lambda watch: watch._times.append(sum(spent)))
    sizes = []
    for timed in ([10] * 8, [10] * 7 + [200]):
        Runner(job, peer).measure(row := Row("", str(timed), "", None), [10] * 8, [timed])
        sizes.append(row.batch_size)
    assert sizes == [8, 1]


def test_the_search_finds_the_fastest_batch_that_fits(job):
    def run(size, watch):
        if size > 25:
            raise torch.OutOfMemoryError
        watch.seconds = lambda: 1 + abs(size - 15) / 100

    assert best_batch_size(job, "a peer", 100, run) == 15
    later = []
    assert best_batch_size(job, "a peer", 100, lambda size, _: later.append(size)) == 15
    assert later == [15]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--row", "exakt"], "unknown row 'exakt'"),
        (["--workload", "nowhere"], "'nowhere' is not a folder"),
        (["--candidates", "0"], "candidates must be at least 1"),
        (["--index-documents", "0"], "index_documents must be between"),
        (["--device", "cpu", "--tier", "gpu"], "needs a CUDA device"),
        (["--random-weights", "--model", "some/other"], "random weights come in the shapes of"),
        (["--plot", "nowhere/speed.png"], "no such folder"),
    ],
)
def test_bad_options_are_named(cli, arguments, message):
    ran = cli("bench", *arguments)
    assert ran.status == 1
    assert message in ran.err


@pytest.mark.slow
def test_compiled_transformers_gives_the_same_scores(qwen):
    assert rows_of(qwen, rows=["transformers-compile"])["transformers-compile"].largest_difference < 1e-3


@pytest.mark.gpu
def test_every_row_and_tier_on_a_gpu(monkeypatch):
    shrink(monkeypatch.setattr)
    ours = ["exact", "fast", "cascade"]
    fp8 = ["exact-fp8", "fast-fp8"]
    sizes = {"candidates": [2], "repetitions": 1, "batch_sizes": [2], "index_documents": 3}
    plan = Plan("tiny", True, workloads=["passages"], rows=[*ours, *fp8, "transformers", "indexing"], **sizes)
    report = run_benchmark(plan, Settings())
    rows = {(row.system, row.tier): row for row in report.rows}
    if torch.cuda.get_device_capability() < (8, 9):
        assert all("FP8 needs an Ada" in rows.pop((name, None)).note for name in fp8)
    else:
        assert all(rows[name, "gpu"].share_of_matrix_rate for name in fp8)

    assert rows.keys() >= set(product(ours, ["gpu", "host", "disk"]))
    assert {key: row.note for key, row in rows.items() if row.note or not row.wall_pps} == {}
    assert all(row.speedup and row.peak_bytes for row in rows.values())
    assert rows["transformers", None].largest_difference < 0.1
    assert rows["exact", "disk"].largest_difference < 0.1
    assert rows["indexing", None].documents == rows["transformers-indexing", None].documents == 3
    assert report.ceilings["bus_gb_per_second"] > 0
    assert report.machine["device"] == torch.cuda.get_device_name()
