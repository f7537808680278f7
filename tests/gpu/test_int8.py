"""`int8=True` on a card."""

import numpy as np
import pytest
import torch

from files import noise
from readouts import with_margin_readout
from skimrank_kernels import notices

pytestmark = pytest.mark.gpu

QUERY = "bal"
DOCUMENTS = ["bal kul", noise(64, 64)]
TOLERANCE = 0.1


@pytest.fixture
def want(load):
    return load(device="cpu", dtype="float32").score(QUERY, DOCUMENTS)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_exact_stays_near_float32(load, want, dtype):
    np.testing.assert_allclose(load(int8=True, dtype=dtype).score(QUERY, DOCUMENTS), want, atol=TOLERANCE)


def test_every_product_of_a_layer_is_in_int8(load, card):
    reranker = load(int8=True)
    reranker.engine.model.decoder.load(2)
    card.clear()
    reranker.score(QUERY, ["bal"])
    assert card.launches["_int8_product"] >= 8
    assert not any(card.launches[name] for name in ("linear", "_gated_product", "_swiglu", "_add_norm"))


def test_a_graph_replays_it_and_waits_only_for_its_results(load, want, card):
    reranker = with_margin_readout(load(int8=True))
    reranker.warm_up("fast")
    first = reranker.score(QUERY, DOCUMENTS, mode="fast")
    np.testing.assert_allclose(first, want, atol=TOLERANCE)
    card.clear()
    assert np.array_equal(reranker.score(QUERY, DOCUMENTS, mode="fast"), first)
    assert set(card.waits) == {"devices.wait"}
    assert (card.launches["replay"], card.launches["_int8_product"]) == (1, 0)


def test_a_card_before_ampere_says_that_it_gains_nothing(load, want, monkeypatch, caplog):
    monkeypatch.setattr(notices, "_given", set())
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (7, 5))
    np.testing.assert_allclose(load(int8=True, dtype="float16").score(QUERY, DOCUMENTS), want, atol=TOLERANCE)
    (record,) = caplog.records
    assert "an Ampere or later GPU" in record.message
