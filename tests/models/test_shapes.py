"""Configurations as their authors publish them, and the shapes that stand in for their weights."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

from files import noise
from published import Original
from skimrank_bench.plain_models import model_class
from skimrank_bench.shapes import SHAPES
from skimrank_engine.models.families import llama, qwen2_vl, smolvlm

QUERY = "ferry fare?"


@pytest.fixture(scope="module")
def jina(tmp_path_factory):
    return Original("jina-reranker-m0", tmp_path_factory.mktemp("jina"))


@pytest.mark.parametrize(("name", "billions"), [("jina-reranker-m0", 2.211), ("qwen3-reranker-0.6b", 0.596)])
def test_a_shape_has_its_model_s_size(name, billions):
    """Qwen2-VL-2B's 2.209 and a head. jina's own figure of 2.4 counts the tied embeddings twice."""
    config = AutoConfig.for_model(**json.loads(json.dumps(SHAPES[name])))
    with torch.device("meta"):
        assert model_class(config)(config).num_parameters() / 1e9 == pytest.approx(billions, abs=1e-3)


def test_values_that_a_configuration_leaves_out_are_those_of_transformers():
    text = AutoConfig.for_model("llama")
    cases = [(llama.DEFAULTS, text.to_dict() | text.rope_parameters)]
    for family, model_type in ((smolvlm, "smolvlm"), (smolvlm, "idefics3"), (qwen2_vl, "qwen2_vl")):
        cases.append((family.VISION_DEFAULTS, AutoConfig.for_model(model_type).vision_config.to_dict()))
    for ours, theirs in cases:
        assert ours == {name: theirs[name] for name in ours}


def test_jina_with_a_flat_configuration_its_own_code_and_a_vocabulary_head(load, jina, tmp_path):
    config = json.loads((jina.folder / "config.json").read_text())
    text = config.pop("text_config")
    rope = text.pop("rope_parameters")
    del config["vision_config"]["patch_size"], config["vision_config"]["spatial_merge_size"]
    config |= {
        "rope_theta": rope["rope_theta"],
        "rope_scaling": {"type": "mrope", "mrope_section": rope["mrope_section"]},
    }
    config["auto_map"] = {"AutoModel": "modeling.JinaVLForRanking", "AutoConfig": "modeling.Config"}
    (tmp_path / "config.json").write_text(json.dumps(text | config))
    (tmp_path / "modeling.py").write_text("raise SystemExit('remote code ran')")
    (tmp_path / "modules.json").write_text('[{"path": "", "type": "custom_transformer.JinaRerankerTransformer"}]')
    for name in ("tokenizer.json", "preprocessor_config.json"):
        (tmp_path / name).write_bytes((jina.folder / name).read_bytes())
    tensors = load_file(jina.folder / "model.safetensors")
    old = {name.replace(".language_model", "").replace("model.visual", "visual"): own for name, own in tensors.items()}
    save_file(old | {"lm_head.weight": old["model.embed_tokens.weight"].clone()}, tmp_path / "model.safetensors")
    documents = ["The ferry costs 4 euros.", noise(90, 170)]
    np.testing.assert_allclose(load(tmp_path).score(QUERY, documents), jina.scores(QUERY, documents), atol=1e-3)


@pytest.mark.parametrize(
    "document",
    [
        "bal dor " * 6000,
        noise(600, 600),
        [noise(56, 56), "bal dor " * 6000],
        [noise(600, 600, seed) for seed in range(30)],
    ],
    ids=["text", "image", "both", "images"],
)
def test_every_window_of_jina_ends_its_line_and_fits(load, jina, document):
    engine = load(jina.folder).engine
    route = engine.router.whole(None)
    prompt = route.prompt(QUERY)
    candidates = list(engine.corpus.inline([document]))
    for most in (None, 100):
        (windows,) = route.windows(prompt, candidates, most)
        assert {(window.ids[-1],) for window in windows} == {tuple(jina.ids("\n"))}
        assert max(map(len, windows)) <= (most or prompt.room)


@pytest.mark.slow
def test_smolvlm2_s_real_weights_match_transformers(load):
    from reference import Reference

    name = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
    reference = Reference(name)
    reference.family = "idefics3"  # which has the same prompt and tiles
    documents = ["The ferry costs 4 euros.", noise(512, 512)]
    got = load(name, text_as="tokens").score(QUERY, documents)
    np.testing.assert_allclose(got, reference.scores(QUERY, documents), atol=1e-3, rtol=0)
