"""Adapters that sit elsewhere than on the whole model's decoder layers, against peft."""

import json

import numpy as np
import pytest
import torch

import tiny
from files import noise
from published import Original
from reference import Reference
from skimrank import SkimrankError

QUERY = "ferry fare?"
TEXTS = ["The ferry costs 4 euros.", "Barn owls hunt at dusk."]


def assert_match(got, want, without):
    assert np.abs(np.subtract(want, without)).max() > 0.01, "the adapter must move the scores"
    np.testing.assert_allclose(got, want, atol=1e-3, rtol=0)


@pytest.mark.parametrize("path", ["model", "model.language_model"])
def test_an_adapter_on_an_inner_model(load, qwen, tmp_path, path):
    from peft import PeftModel

    options = {"target_modules": ["q_proj", "down_proj"], "alpha_pattern": {"layers.1.mlp.down_proj": 16}}
    adapter = tiny.save_adapter(tmp_path, qwen, part=lambda model: model.get_submodule(path), **options)
    documents = [*TEXTS, noise(64, 96)]
    reference = Reference(qwen)
    without = reference.scores(QUERY, documents)
    PeftModel.from_pretrained(reference.model.get_submodule(path), adapter)  # in place
    assert_match(load(adapter=adapter).score(QUERY, documents), reference.scores(QUERY, documents), without)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": ["lm_head"]},
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["v_proj"], "modules_to_save": ["lm_head"]},
    ],
    ids=["head", "embeddings", "whole head"],
)
def test_an_adapter_that_touches_the_vocabulary(load, tmp_path, tied, options):
    folder = tiny.save_model(tmp_path / "model", tiny.config("qwen", tied))
    adapter = tiny.save_adapter(tmp_path / "adapter", folder, **options)
    want = Reference(folder, adapter).scores(QUERY, TEXTS)
    assert_match(load(folder, adapter=adapter).score(QUERY, TEXTS), want, load(folder).score(QUERY, TEXTS))


def test_a_classifier_s_adapter_brings_its_head_to_a_causal_base(load, tmp_path):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForSequenceClassification

    original = Original("bare-qwen3", tmp_path)
    without = original.scores(QUERY, TEXTS)
    classifier = AutoModelForSequenceClassification.from_pretrained(original.folder, num_labels=1, dtype=torch.float32)
    lora = LoraConfig(task_type="SEQ_CLS", target_modules=["v_proj"], init_lora_weights=False)
    original.model = get_peft_model(classifier, lora).eval()
    original.model.save_pretrained(tmp_path / "adapter")
    original.published = original.published._replace(answers=())
    assert_match(load(tmp_path / "adapter").score(QUERY, TEXTS), original.scores(QUERY, TEXTS), without)


def test_an_adapter_as_the_model_needs_its_base_and_takes_no_other(load, qwen, lora, tmp_path):
    assert load(lora).score(QUERY, TEXTS) == pytest.approx(load(qwen, adapter=lora).score(QUERY, TEXTS))
    with pytest.raises(SkimrankError, match="it is an adapter; give its base"):
        load(lora, adapter=lora)
    (tmp_path / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": "/gone"}))
    with pytest.raises(SkimrankError, match="is an adapter, and its base model: /gone: no such folder"):
        load(tmp_path)
