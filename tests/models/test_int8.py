"""`int8=True` through the Python API."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import tiny
from files import noise
from readouts import with_margin_readout
from skimrank import SkimrankError
from skimrank_engine.runtime.interface import filler
from skimrank_engine.runtime.packing import pack
from skimrank_kernels import notices

QUERY = "Which one?"
DOCUMENTS = {"text": "A short passage.", "image": noise(64, 96), "both": ["A caption.", noise(96, 64, 1)]}
IDS = list(DOCUMENTS)
TOLERANCE = 0.1  # that of bfloat16 on these checkpoints


@pytest.fixture
def load(load):
    return lambda *model, **settings: load(*model, device="cpu", **settings)


def scores(reranker, **options):
    return reranker.score(QUERY, list(DOCUMENTS.values()), **options)


@pytest.mark.parametrize("family", ["qwen", "smol", "qwen2_5_vl", "glm4v"])
def test_every_family_stays_near_its_float32_logits(load, tmp_path, family):
    config = tiny.config if family in ("qwen", "smol") else tiny.library_config
    model = tiny.save_model(tmp_path, config(family))
    change = np.abs(scores(load(model, prompt="yes-no", int8=True)) - scores(load(model, prompt="yes-no")))
    assert 1e-4 < change.max() < TOLERANCE


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("mode", ["exact", "fast"])
def test_in_sixteen_bits(load, dtype, mode):
    got, want = (with_margin_readout(r) for r in (load(int8=True, dtype=dtype), load()))
    np.testing.assert_allclose(scores(got, mode=mode), scores(want, mode=mode), atol=TOLERANCE)


def test_with_an_adapter(load, lora):
    np.testing.assert_allclose(scores(load(adapter=lora, int8=True)), scores(load(adapter=lora)), atol=TOLERANCE)


@pytest.mark.parametrize("order", ["query-first", "document-first"])
def test_a_request_gives_the_same_logits_cold_and_warm(load, order):
    reranker = load(int8=True, order=order)
    first = scores(reranker)
    assert np.array_equal(scores(reranker), first)
    assert np.array_equal(scores(load(int8=True, order=order)), first)


@pytest.mark.parametrize("first", [False, True])
def test_a_store_never_gives_one_precision_the_others_tokens_or_prefixes(load, tmp_path, first):
    def stored_scores(store, int8):
        with with_margin_readout(load(store=store, int8=int8)) as reranker:
            reranker.index(DOCUMENTS)
            return [reranker.score(QUERY, ids=IDS, mode=mode).tolist() for mode in ("exact", "fast")]

    stored_scores(tmp_path / "shared", first)
    assert stored_scores(tmp_path / "shared", not first) == stored_scores(tmp_path / "own", not first)


@pytest.mark.parametrize("order", ["query-first", "document-first"])
def test_the_first_tokens_keys_and_values_are_not_rounded(load, order):
    def head_states(**settings):
        engine = load(**settings).engine
        model = engine.model
        depth = model.description.decoder.layers
        head = model.prompter.prompt(QUERY, None, order).head
        batch = pack(model, engine.tiers, [filler(model, head, 1)], depth).batch
        model.decoder.run(batch, depth)
        return batch.shared

    change = (head_states(int8=True) - head_states()).abs().amax((0, 2, 3))
    assert change[0] < 1e-4 < change[1:].min()


def test_a_channel_that_is_large_for_every_token_costs_little(load, qwen, tmp_path):
    """Values that are made a hundred times larger, and their columns of the next product as much smaller."""
    folder = shutil.copytree(qwen, tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    for name, weight in weights.items():
        if name.endswith("v_proj.weight"):
            weight[::32] *= 100
        elif name.endswith("o_proj.weight"):
            weight[:, ::32] /= 100
    save_file(weights, folder / "model.safetensors")
    want = scores(load())
    np.testing.assert_allclose(scores(load(folder)), want, atol=1e-3)
    np.testing.assert_allclose(scores(load(folder, int8=True)), want, atol=TOLERANCE)


def test_its_identities_are_its_own(load):
    plain, fp8, int8 = (load(**settings).engine.model.identity for settings in ({}, {"fp8": True}, {"int8": True}))
    assert plain.visual_tokens == fp8.visual_tokens != int8.visual_tokens
    assert len({identity.prefixes() for identity in (plain, fp8, int8)}) == 3
    assert len({identity.readout(None)["precision"] for identity in (plain, fp8, int8)}) == 3


def test_a_cpu_without_the_instructions_says_so_once_and_rounds_alike(load, monkeypatch, caplog):
    want = scores(load(int8=True))
    caplog.clear()
    monkeypatch.setattr(notices, "_given", set())
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    for _ in range(2):
        np.testing.assert_allclose(scores(load(int8=True)), want, atol=TOLERANCE / 2)
    (record,) = caplog.records
    assert "int8 is faster only with" in record.message


@pytest.mark.parametrize(("settings", "message"), [({"fp8": True}, "not both"), ({"backend": "vllm"}, "int8 needs")])
def test_refusals(load, settings, message):
    with pytest.raises(SkimrankError, match=message):
        load(int8=True, **settings)


def test_the_flag(cli, qwen, tmp_path):
    (tmp_path / "a.txt").write_text("A short passage.")
    command = "rank", QUERY, tmp_path / "a.txt", "--model", qwen, "--device", "cpu", "--json"
    plain, rounded = cli(*command), cli(*command, "--int8")
    assert (plain.status, rounded.status) == (0, 0)
    assert plain.out != rounded.out
