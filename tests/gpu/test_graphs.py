import gc
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import torch

from readouts import with_margin_readout
from skimrank_engine.base import cuda
from skimrank_engine.runtime import graphs, native

pytestmark = pytest.mark.gpu

DOCUMENTS = ["bal kul", "mira", "son tel"]


def fast(reranker, count=1, query="bal"):
    return reranker.score(query, DOCUMENTS[:count], mode="fast")


@pytest.fixture
def load(load):
    return lambda **settings: with_margin_readout(load(**{"dtype": "float32"} | settings))


@pytest.fixture
def want(load):
    return fast(load(device="cpu"), 3)


@pytest.fixture
def in_capture(monkeypatch):
    """A list of functions, each of which is called once in the middle of a capture."""
    functions, run = [], native.Runner._run

    def run_and_call(ending, batch):
        if functions and torch.cuda.is_current_stream_capturing():
            functions.pop()()
        return run(ending, batch)

    monkeypatch.setattr(native.Runner, "_run", run_and_call)
    return functions


def test_replays_of_several_sizes_and_queries_match_the_cpu(load):
    gpu, cpu = load(), load(device="cpu")
    for count, query in ((3, "bal"), (1, "kul"), (2, "mir son"), (1, "bal")):
        np.testing.assert_allclose(fast(gpu, count, query), fast(cpu, count, query), atol=5e-3)


def test_a_replay_leaves_the_margins_of_the_one_before_alone(load, want):
    np.testing.assert_allclose(fast(load(batch_tokens=8), 3), want, atol=5e-3)


def test_the_padding_of_a_graph_does_no_attention(load, card):
    fast(reranker := load())
    card.clear()
    fast(reranker)
    tail = reranker.engine.model.prompter.prompt("bal", None, "document-first").tail
    assert card.launches["replay"] == 1
    assert card.programs["_attention"] == 2 * math.ceil(len(tail) / 8)  # two layers, and eight tokens a tile


def test_a_reranker_on_the_second_card_after_one_on_the_first(load, want):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two cards")
    for device in ("cuda:0", "cuda:1"):
        np.testing.assert_allclose(fast(load(device=device)), want[:1], atol=5e-3)


def test_closing_one_reranker_spares_the_graphs_of_another(load, want):
    fast(kept := load())
    # So many that torch's pool of streams comes round to the first one's.
    for _ in range(cuda._POOLED_STREAMS - 1):
        torch.cuda.Stream(priority=-1)
    with load() as closed:
        fast(closed)
    gc.collect()
    np.testing.assert_allclose(fast(kept), want[:1], atol=5e-3)


def test_with_no_stream_to_spare_it_runs_without_graphs(load, want, monkeypatch):
    monkeypatch.setattr(cuda, "_leased", set())
    while cuda.lease_stream(torch.device("cuda", 0)):
        pass
    np.testing.assert_allclose(fast(load()), want[:1], atol=5e-3)


def test_another_reranker_fails_a_batch_and_captures_during_a_capture(load, want, in_capture, monkeypatch, caplog):
    first, second, waiting = load(), load(), threading.Event()
    capture = graphs.Graphs._capture

    def fail_and_capture():
        with pytest.raises(ZeroDivisionError):
            second.engine.scheduler.call(lambda: 1 / 0)
        monkeypatch.setattr(graphs.Graphs, "_capture", lambda *arguments: waiting.set() or capture(*arguments))
        return fast(second)

    with ThreadPoolExecutor(1) as thread:
        futures = []
        in_capture.append(lambda: (futures.append(thread.submit(fail_and_capture)), waiting.wait(120)))
        np.testing.assert_allclose([fast(first), futures[0].result(120)], [want[:1]] * 2, atol=5e-3)
    assert not caplog.records


def test_a_capture_that_the_host_program_spoils_costs_no_request(load, want, in_capture, card, caplog):
    def wait_for_the_whole_card():
        with suppress(RuntimeError):
            torch.cuda.synchronize()
        card.objections.clear()

    fast(reranker := load(), 3)
    in_capture.append(wait_for_the_whole_card)
    for count in (1, 3):
        np.testing.assert_allclose(fast(reranker, count), want[:count], atol=5e-3)
    assert "could not be captured" in caplog.text
    assert card.launches["replay"] == 2
