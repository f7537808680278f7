"""Qwen2.5-VL, GLM-4.1V and the yes-or-no prompt, in exact mode and over a stored prefix."""

import json

import numpy as np
import pytest
import torch

import tiny
from files import noise
from readouts import with_margin_readout
from reference import Reference
from skimrank import SkimrankError
from skimrank_kernels import TORCH

QUERY = "ferry fare?"
DOCUMENTS = ["The ferry costs 4 euros.", noise(150, 170), [noise(64, 200, 1), noise(96, 32, 2), "A caption."]]


@pytest.fixture(scope="module", params=["qwen2_5_vl", "glm4v", "qwen3_vl"])
def family(request, tmp_path_factory, qwen):
    folder = qwen
    if request.param != "qwen3_vl":
        folder = tiny.save_model(tmp_path_factory.mktemp(request.param), tiny.library_config(request.param))
    want = Reference(folder).scores(QUERY, DOCUMENTS, yes_no=True)
    assert np.ptp(want) > 0.05
    return folder, want


def test_exact(load, family):
    folder, want = family
    np.testing.assert_allclose(load(folder, prompt="yes-no").score(QUERY, DOCUMENTS), want, atol=1e-3, rtol=0)


def test_int8_prefix_at_full_depth(load, family):
    folder, want = family
    reranker = with_margin_readout(load(folder, prompt="yes-no"))
    np.testing.assert_allclose(reranker.score(QUERY, DOCUMENTS, mode="fast"), want, atol=0.03, rtol=0)


def test_the_prefix_path_is_exact_but_for_rounding_to_int8(load, family, monkeypatch):
    """With the prefix held in float32, nothing else may differ."""
    folder, want = family
    reranker = with_margin_readout(load(folder, prompt="yes-no", device="cpu"))
    monkeypatch.setattr(torch, "int8", torch.float32)

    def keep_whole(kv, rows, values, scales):
        values.copy_(kv[rows].transpose(0, 1))
        scales.fill_(1)

    reranker.engine.model.decoder.ops = TORCH._replace(quantize=keep_whole)
    np.testing.assert_allclose(reranker.score(QUERY, DOCUMENTS, mode="fast"), want, atol=1e-3, rtol=0)


def test_qwen2_5_with_a_flat_configuration_and_an_adapter(tmp_path, load):
    folder = tiny.save_model(tmp_path / "model", tiny.library_config("qwen2_5_vl"))
    adapter = tiny.save_adapter(tmp_path / "adapter", folder)
    want = Reference(folder, adapter).scores(QUERY, DOCUMENTS)
    config = json.loads((folder / "config.json").read_text())
    text = config.pop("text_config")
    rope = text.pop("rope_parameters")
    published = {
        "rope_theta": rope["rope_theta"],
        "rope_scaling": {"type": "mrope", "mrope_section": rope["mrope_section"]},
    }
    (folder / "config.json").write_text(json.dumps(text | config | published))
    np.testing.assert_allclose(load(folder, adapter=adapter, text_as="tokens").score(QUERY, DOCUMENTS), want, atol=1e-3)


def test_a_prompt_that_the_family_lacks_is_refused(load, smol):
    with pytest.raises(SkimrankError, match="no 'reranker' prompt"):
        load(smol, prompt="reranker")
