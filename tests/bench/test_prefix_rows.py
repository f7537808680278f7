"""The rows of a document-first model, and which peer each is held against."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from check_programmes import shrink
from skimrank_bench.speed.benchmark import run_benchmark
from skimrank_bench.speed.comparison import set_headline
from skimrank_bench.speed.executed import building_flops
from skimrank_bench.speed.job import Job
from skimrank_bench.speed.kv_transformers import KvTransformers
from skimrank_bench.speed.plan import Plan
from skimrank_bench.speed.rows import Row
from skimrank_bench.speed.workloads import make_workload
from skimrank_engine.scoring.prefixes import Prefixes, _Item
from skimrank_engine.settings import Settings

CANDIDATES = 3
QUERIES = 2


@pytest.fixture(scope="module")
def rows(qwen):
    """`exact-cold` runs after the disk tier's row has stored prefixes."""
    names = ["exact", "exact-cold", "exact-no-prefix", "exact-overflow", "transformers", "transformers-kv"]
    sizes = {"candidates": [CANDIDATES], "repetitions": QUERIES, "batch_sizes": [CANDIDATES]}
    built = []
    compute = Prefixes.compute

    def counted(prefixes, windows, *rest, **options):
        built[-1][1].extend(windows)
        return compute(prefixes, windows, *rest, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Prefixes, "compute", counted)
        settings = Settings(device="cpu", dtype="float32", order="document-first")
        report = run_benchmark(Plan(str(qwen), rows=names, **sizes), settings, lambda step: built.append((step, [])))
    found = {row.system if row.tier != "disk" else "disk": row for row in report.rows}
    return found, {step.partition(": ")[2]: len(windows) for step, windows in built}


@pytest.fixture(scope="module")
def job(smol, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    settings = Settings(smol, store=store, device="cpu", dtype="float32", text_as="pixels")
    return Job(Plan(), make_workload("passages", settings, 2, 30, 1, 0))


def test_every_row_gives_the_models_own_logits(rows):
    found, _ = rows
    assert len(found) == 7
    for row in found.values():
        assert row.rms_error <= row.largest_error < 1e-3
        assert row.compared_logits == CANDIDATES * QUERIES
        assert row.note is None or row.system == "exact-overflow"


def test_only_cold_rows_build_prefixes_on_the_clock(rows):
    found, built = rows
    assert built["exact from host"] == built["exact from disk"] == CANDIDATES
    assert built["exact-no-prefix from host"] == 0
    # A warm-up, then each query by wall clock and for its forward pass.
    assert built["exact-cold from host"] == CANDIDATES * (1 + 2 * QUERIES)
    assert built["exact-overflow from host"] > CANDIDATES
    assert "of its prefixes were built again" in found["exact-overflow"].note


def test_each_row_counts_what_it_reads_and_runs(rows):
    found, _ = rows
    warm, cold, whole = (found[name] for name in ("exact", "exact-cold", "exact-no-prefix"))
    assert cold.stored_bytes == whole.stored_bytes == found["transformers"].stored_bytes
    # The peer's hold the prompt's head too.
    assert found["disk"].stored_bytes == warm.stored_bytes < found["transformers-kv"].stored_bytes
    assert warm.executed_tflops < found["transformers-kv"].executed_tflops < cold.executed_tflops
    assert cold.executed_tflops < whole.executed_tflops


def test_each_row_meets_the_peer_with_its_cache(rows):
    found, _ = rows
    peers = {name: row.headline_peer for name, row in found.items() if row.headline_peer}
    assert peers == dict.fromkeys(["exact", "disk"], "transformers-kv") | dict.fromkeys(
        ["exact-cold", "exact-no-prefix", "exact-overflow"], "transformers"
    )
    warm, peer = found["exact"], found["transformers-kv"]
    assert warm.headline_speedup == warm.against["transformers-kv"] == warm.forward_pps / peer.forward_pps
    assert warm.speedup == warm.against["transformers"]
    assert found["disk"].headline_speedup == found["disk"].wall_pps / peer.wall_pps


def test_int8_rows_are_held_against_the_models_own_dtype(qwen):
    names = ["exact-no-prefix", "exact-int8", "exact-int8-no-prefix", "indexing-int8"]
    sizes = {"candidates": [2], "repetitions": 1, "batch_sizes": [2], "index_documents": 1}
    settings = Settings(device="cpu", dtype="float32", order="document-first")
    report = run_benchmark(Plan(str(qwen), rows=names, **sizes), settings)
    plain, warm, whole, indexing, peer = report.rows
    assert [row.note for row in report.rows] == [None] * 5
    assert whole.against == {"exact-no-prefix": whole.forward_pps / plain.forward_pps}
    assert plain.largest_error < 1e-3 < whole.rms_error < 0.3
    assert whole.share_of_matrix_rate == whole.tflops_per_second / report.ceilings["int8_matrix_tflops"]
    assert warm.with_vision_pps == whole.with_vision_pps < indexing.forward_pps
    assert indexing.speedup == indexing.wall_pps / peer.wall_pps


def products(call):
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        call()
    return counter.get_flop_counts()["Global"][torch.ops.aten.mm]


def test_the_peer_runs_only_the_tokens_that_skimrank_does(job):
    pair = job.timed[0][0]
    assert pair.prompt.lead == len(job.prompter.lead(None)) > 0
    with torch.no_grad():
        peer = KvTransformers(job)
    shape = job.cost.shape
    tokens = len(pair.prompt.tail) - pair.prompt.lead
    wider = replace(shape, hidden=2 * shape.hidden)  # doubles every product, and leaves attention as it is
    wanted = shape.layers * (wider.layer_flops(tokens) - shape.layer_flops(tokens))
    with torch.no_grad():
        (logits,) = peer.forward([peer.collate(job.timed[0])])
    assert logits.tolist() == pytest.approx(job.reference, abs=1e-3)
    assert products(lambda: peer.forward([peer.collate([pair])])) == pytest.approx(wanted, rel=1e-3)


def test_building_flops_are_the_products_that_run(job, monkeypatch):
    monkeypatch.setattr("skimrank_kernels.cpu.onednn._AVAILABLE", False)  # the counter does not know its operators
    pairs = job.timed[0]
    with job.open() as reranker:
        prefixes = reranker.engine.router.exact(None).prefixes
        items = [
            _Item(pair._replace(prompt=prefixes._prompt), prefixes.forming.rows(pair.window, pair.features))
            for pair in pairs
        ]
        prefixes._launch(False, items)  # runs the prompt's head
        counted = products(lambda: prefixes._launch(False, items))
    shape = job.cost.shape
    wider = replace(shape, hidden=2 * shape.hidden)
    assert building_flops(wider, pairs) - building_flops(shape, pairs) == pytest.approx(counted, rel=1e-3)


def timed(system, rate, error, cache="visual tokens"):
    return Row("", system, "", cache=cache, forward_pps=rate, rms_error=error, compared_logits=100)


PEERS = [
    timed("slow", 5, 0.05),
    timed("close", 10, 0.058),
    timed("rough", 20, 0.6),
    timed("broken", 99, None),
    timed("cached", 50, 0.05, "keys and values"),
]


@pytest.mark.parametrize(
    ("error", "peer", "less_exact"),
    [(0.045, "slow", False), (0.05, "close", False), (0.7, "rough", False), (0.01, "close", True), (None, None, None)],
)
def test_the_headline_takes_the_fastest_peer_that_is_as_exact_but_for_noise(error, peer, less_exact):
    set_headline(row := timed("exact", 40, error), PEERS)
    assert (row.headline_peer, row.headline_peer_is_less_exact) == (peer, less_exact)


@given(st.lists(st.tuples(st.floats(1, 100), st.floats(0, 1)), min_size=2, max_size=6))
def test_no_peer_that_is_as_exact_is_faster_than_the_headlines(figures):
    row, *peers = (timed(str(number), *own) for number, own in enumerate(figures))
    set_headline(row, peers)
    ratios = [row.forward_pps / peer.forward_pps for peer in peers if peer.rms_error <= row.rms_error]
    assert row.headline_speedup <= min(ratios, default=100)


@pytest.mark.gpu
def test_prefix_rows_on_a_gpu(monkeypatch):
    shrink(monkeypatch.setattr)
    names = ["exact", "exact-cold", "exact-overflow", "transformers-kv"]
    sizes = {"candidates": [2], "repetitions": 1, "batch_sizes": [2], "workloads": ["passages"], "tiers": ["gpu"]}
    report = run_benchmark(Plan("tiny", True, rows=names, **sizes), Settings(order="document-first"))
    assert [row.system for row in report.rows if row.largest_error < 0.1] == names
    assert [row.system for row in report.rows if row.note] == ["exact-overflow"]
