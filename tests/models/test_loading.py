import json
import shutil

import pytest
from safetensors.torch import load_file, save_file

import tiny
from skimrank import SkimrankError


@pytest.fixture
def folder(qwen, tmp_path):
    return shutil.copytree(qwen, tmp_path / "model")


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tie_word_embeddings": False}, "lacks lm_head.weight"),
        ({"model_type": "bert"}, "unsupported model type 'bert'"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"vision_config": {}}, "configuration lacks a field"),
    ],
)
def test_an_unusable_model_stops_start_up(load, folder, changes, message):
    edit_json(folder / "config.json", **changes)
    with pytest.raises(SkimrankError, match=message):
        load(folder)


def test_a_tensor_that_would_go_unused_stops_start_up(load, folder):
    tensors = load_file(folder / "model.safetensors")
    save_file(
        tensors | {"score.weight": tensors["model.language_model.norm.weight"].clone()}, folder / "model.safetensors"
    )
    with pytest.raises(SkimrankError, match=r"unsupported tensor score\.weight"):
        load(folder)


def test_a_model_that_cannot_be_downloaded(load, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(SkimrankError, match="example/absent: not a folder, and cannot be downloaded"):
        load("example/absent")


@pytest.mark.parametrize(
    "settings", [{"dtype": "int4"}, {"device": "tpu"}, {"device": "cuda:99"}, {"font_size": 0}, {"max_pixels": 10**9}]
)
def test_bad_settings_are_named(load, settings):
    with pytest.raises(SkimrankError, match=next(iter(settings))):
        load(**settings)


def test_an_adapter_for_another_model_is_refused(load, smol, lora):
    with pytest.raises(SkimrankError, match="made for another model"):
        load(smol, adapter=lora)


def test_an_adapter_that_is_more_than_lora_is_refused(load, qwen, tmp_path):
    with pytest.raises(SkimrankError, match="use_dora"):
        load(adapter=tiny.save_adapter(tmp_path, qwen, use_dora=True))


def test_an_adapter_that_changes_nothing_and_has_no_record_changes_no_score(load, qwen, tmp_path):
    idle = tiny.save_adapter(tmp_path, qwen, init_lora_weights=True)
    texts = ["The ferry costs 4 euros.", "Barn owls hunt at dusk."]
    assert load(adapter=idle).score("fare?", texts) == pytest.approx(load().score("fare?", texts), abs=1e-5)


def test_the_engine_follows_an_adapter_s_record_unless_told_otherwise(load, lora, tmp_path):
    adapter = shutil.copytree(lora, tmp_path / "adapter")
    (adapter / "skimrank.json").write_text('{"order": "document-first", "text_as": "pixels", "font_size": 10}')
    profile = load(adapter=adapter, font_size=14).engine.model.profile
    assert (profile.order, profile.text_as, profile.page.font_size) == ("document-first", "pixels", 14)
