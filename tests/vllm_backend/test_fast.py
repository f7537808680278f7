"""`fast` and `cascade` with an adapter on real engines, against the native backend and transformers."""

import os
import signal

import pytest
import torch
import torch.nn.functional as F

import tiny
from files import noise
from readouts import with_lean_readout
from reference import Reference
from skimrank_engine.runtime.scheduler import StoppedError
from skimrank_engine.scoring.readout import FastSetting, Readout

pytestmark = pytest.mark.vllm

QUERY = "what is the fare of the ferry to the island, and when does the last one leave?"
DEPTH = 2
WEIGHTS = torch.randn(2, 64, generator=torch.Generator().manual_seed(0)) / 2


@pytest.fixture(scope="module")
def both(share, qwen, lora, tmp_path_factory):
    """They share a store, and so its readout and its prefixes."""
    store = tmp_path_factory.mktemp("store")
    settings = {"adapter": lora, "text_as": "tokens", "order": "document-first", "store": store}
    other = tiny.save_adapter(tmp_path_factory.mktemp("other"), qwen, seed=2)
    return share("vllm", adapters={"other": other}, **settings), share("native", **settings)


def save_readout(reranker, order, keep=1.0, blank_weight=0.0, depth=DEPTH):
    readouts = reranker.engine.readouts
    readouts.save(
        Readout(FastSetting(order, depth, keep), WEIGHTS, 0.0, blank_weight, readouts.fitted_on(None), 1.0, 0.0)
    )


@torch.inference_mode()
def shallow_score(reference, prompt, document, document_first):
    """The readout in transformers: the tail runs on a cache whose document is rounded to int8 if it came first."""
    inputs, tail = reference.inputs(QUERY, document, document_first=document_first), len(prompt.tail)
    decoder, calls = reference.model.get_base_model().model.language_model, []
    with decoder.register_forward_pre_hook(lambda _, __, named: calls.append(named), with_kwargs=True):
        cache = reference.model(**inputs, use_cache=True).past_key_values
    length, positions = inputs["input_ids"].shape[1], calls[0]["position_ids"]
    cache.crop(-tail)
    for layer in cache.layers if document_first else ():
        for states in (layer.keys[:, :, len(prompt.head) :], layer.values[:, :, len(prompt.head) :]):
            step = states.abs().amax(3, keepdim=True) / 127
            states.copy_((states / step).round() * step)
    positions = (torch.arange(length)[None] if positions is None else positions)[..., -tail:]
    outputs = decoder(
        inputs["input_ids"][:, -tail:], position_ids=positions, past_key_values=cache, output_hidden_states=True
    )
    states = F.rms_norm(outputs.hidden_states[DEPTH][0], [64], eps=1e-6)
    return (WEIGHTS[0] @ states[-1] + WEIGHTS[1] @ states.mean(0)).item()


@pytest.mark.parametrize("order", ["document-first", "query-first"])
def test_early_exit(both, qwen, lora, documents, order, assert_match):
    vllm, native = both
    save_readout(vllm, order)
    vllm.warm_up("fast")
    prompt, reference = vllm.engine.model.prompter.prompt(QUERY, None, order), Reference(qwen, lora)
    want = [shallow_score(reference, prompt, document, order == "document-first") for document in documents]
    # The second time the prefix cache has most of each pair, and the whole tail must still be pooled.
    for _ in range(2):
        assert_match(vllm.score(QUERY, documents, mode="fast"), native.score(QUERY, documents, mode="fast"), want)
    assert list(vllm.engine.backend.engines) == [range(DEPTH)]


@pytest.mark.parametrize("order", ["document-first", "query-first"])
def test_subsampled_and_offset_by_the_blank_pair(both, documents, order, assert_match):
    save_readout(both[0], order, keep=0.5, blank_weight=-0.5)
    for query in (QUERY, "fare?"):
        assert_match(*(reranker.score(query, documents, mode="fast") for reranker in both))


def test_a_reused_id_never_returns_the_old_prefix(both, assert_match):
    save_readout(both[0], "document-first", keep=0.5)
    scores = []
    for seed in range(3):
        both[0].index({"page": noise(288, 256, seed)})
        scores.append([reranker.score(QUERY, ids=["page"], mode="fast")[0] for reranker in both])
    assert_match(*zip(*scores, strict=True))


def test_cascade_adds_the_full_engine(both, qwen, lora, documents, assert_match, expect_reuse):
    save_readout(both[0], "document-first", keep=0.5)
    got, want = (reranker.rank(QUERY, documents, mode="cascade", rescore=2) for reranker in both)
    assert [(result.index, result.mode) for result in got] == [(result.index, result.mode) for result in want]
    assert_match(*([result.logit for result in results] for results in (got, want)))
    assert set(both[0].engine.backend.engines) == {range(DEPTH), None}
    rescored = [documents[result.index] for result in got if result.mode == "exact"]
    with expect_reuse(both[0], rescored):
        both[0].score("fare?", rescored)
    want = Reference(qwen, lora).scores(QUERY, documents, document_first=True)
    for _ in range(2):
        assert_match(both[0].score(QUERY, documents), want)


def test_a_named_adapter_takes_the_place_of_the_models_own_and_shares_no_prefix(both, qwen, lora, assert_match):
    vllm = both[0]
    pages = [noise(96, 64, 20), "The last ferry leaves at noon.", noise(64, 64, 21)]
    for name in ("other", None, "other", None):
        results = sorted(vllm.rank(QUERY, pages, adapter=name), key=lambda result: result.index)
        reference = Reference(qwen, vllm.engine.settings.adapters.get(name, lora))
        assert_match([result.logit for result in results], reference.scores(QUERY, pages, document_first=True))


def test_calibrating_to_another_depth_replaces_the_shallow_engine(both, assert_match):
    vllm, ids = both[0], [f"text-{number}" for number in range(8)]
    vllm.index({id_: f"ferry {number} costs {number**3} euros" for number, id_ in enumerate(ids)})
    save_readout(vllm, "query-first")
    vllm.warm_up("fast")
    old = vllm.engine.backend.engines[range(DEPTH)].process
    queries = {str(number): f"ferry {number}" for number in range(16)}
    run = dict.fromkeys(queries, dict.fromkeys(ids[:4], 0.0))
    vllm.calibrate(queries, run=run, order="query-first", depth=4, keep=1.0)
    got, want = (reranker.score(QUERY, ids=ids, mode="fast") for reranker in both)
    assert got == pytest.approx(want, abs=1e-3)
    assert set(vllm.engine.backend.engines) == {range(4), None}
    assert old.returncode is not None


def test_a_band_with_codes_or_int8_prefixes(both, documents, assert_match):
    """One engine serves them all, and meets the second codec while it holds the first."""
    vllm = both[0]
    texts = {f"lean-{number}": f"bal kul mir son tel {'dor ' * number}" for number in range(4)}
    corpus = texts | {f"page-{number}": document for number, document in enumerate(documents)}
    for setting in ({}, {"components": 64, "keep": 0.5}, {"tail": "short", "components": 0}):
        with_lean_readout(vllm, corpus, depth=4, first=2, int8=False, **setting)
        vllm.warm_up("fast")
        for query in (QUERY, "fare?", "fare?"):
            assert_match(*(reranker.score(query, ids=list(corpus), mode="fast") for reranker in both))
        assert set(vllm.engine.backend.engines) - {None} == {range(2, 4)}


def test_an_engine_that_dies_stops_the_reranker_and_closing_ends_the_other(both):
    vllm = both[0]
    save_readout(vllm, "query-first", depth=4)
    vllm.warm_up("cascade")
    full, shallow = (vllm.engine.backend.engines[layers].process for layers in (None, range(4)))
    os.kill(full.pid, signal.SIGKILL)
    with pytest.raises(StoppedError) as raised:
        vllm.score(QUERY, ["a ferry"])
    assert str(raised.value.__cause__) == "vLLM stopped: its process ended with status -9"
    with pytest.raises(StoppedError):
        vllm.score(QUERY, ["a ferry"], mode="fast")
    vllm.close()
    assert shallow.returncode == 0, "it exits by itself once its pipe closes"
