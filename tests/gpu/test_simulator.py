"""The simulated card must object to planted faults, or its silence would prove nothing."""

from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest
import torch

from files import noise
from readouts import with_margin_readout
from simulated_card.records import caller
from skimrank_engine.base.devices import choose_placement
from skimrank_engine.runtime import packing
from skimrank_engine.store.entry import Entry
from skimrank_engine.store.tiers import Tiers
from skimrank_kernels import TRITON

pytestmark = pytest.mark.gpu


@contextmanager
def objects(card, objection):
    with suppress(Exception):
        yield
    assert any(objection in found for found in card.objections), card.objections
    card.clear()


@pytest.mark.parametrize(
    ("owner", "call", "function", "objection"),
    [
        ("Stream", "wait_stream", "tiers.on_device", "another stream may still be writing"),
        ("Stream", "wait_stream", "devices.download", "another stream may still be writing"),
        ("Tensor", "record_stream", "tiers.on_device", "freed while another stream"),
        ("Tensor", "record_stream", "devices.download", "freed while another stream"),
        ("Event", "synchronize", "devices.wait", "the host did not wait"),
    ],
)
def test_it_objects_when_a_call_is_removed(load, card, monkeypatch, owner, call, function, objection):
    owner = torch.Tensor if owner == "Tensor" else getattr(torch.cuda, owner)
    original = getattr(owner, call)
    monkeypatch.setattr(owner, call, lambda *arguments: None if caller() == function else original(*arguments))
    with objects(card, objection), load(gpu_cache_bytes=0, prefix_cache=False) as reranker:
        reranker.score("bal", [noise(64, 64)])


def test_it_objects_to_an_upload_of_what_is_still_being_downloaded(card):
    """An exact prefix that the card evicts goes to the host, with no wait."""
    tiers = Tiers(choose_placement("cuda", None), None, 0, 1 << 20)
    tiers.cache([Entry("key", "", torch.ones(4, device="cuda"), priority="spare")])
    (evicted,) = tiers.fetch(["key"]).values()
    with objects(card, "another stream may still be writing"):
        tiers.on_device([replace(evicted, arrival=None)])
    assert tiers.on_device([evicted])[0].values.tolist() == [1] * 4


def test_it_sees_a_prefix_that_was_freed_before_its_kernel_ran(load, card, monkeypatch):
    made = packing.Sequences
    monkeypatch.setattr(packing, "Sequences", lambda spans, prefixes, *rest: made(spans, prefixes and [], *rest))
    with objects(card, "outside the live memory"), with_margin_readout(load(gpu_cache_bytes=0)) as reranker:
        reranker.score("bal", ["kul"], mode="fast")


def test_it_keeps_devices_apart(card):
    first, second = (torch.ones(1, 4, device=device) for device in ("cuda:0", "cuda:1"))
    with objects(card, "different devices"):
        first + second
    with objects(card, "different devices"):
        first + torch.ones(1, 4)
    with objects(card, "another's memory"):
        TRITON.swiglu(second)


def captured(x):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        out = x @ x
    return graph, out


def test_a_graph_runs_only_when_replayed_and_on_its_inputs_as_they_are_then(card):
    graph, out = captured(x := torch.ones(2, 2, device="cuda"))
    assert out.isnan().all()
    x += 1
    graph.replay()
    assert out.tolist() == [[8, 8], [8, 8]]
    del x
    with objects(card, "input was freed"):
        graph.replay()


def test_torch_s_own_way_to_capture_has_the_faults_that_ours_avoids(card):
    graph, _ = captured(x := torch.ones(2, 2, device="cuda"))
    captured(x)
    with objects(card, "workspace was freed"):
        graph.replay()
    with objects(card, "escaped a capture"), torch.cuda.device(1):
        captured(torch.ones(2, 2, device="cuda"))
