"""Loading by name, from a hub on loopback that fails in every way."""

import json
import threading

import huggingface_hub
import pytest
from huggingface_hub import constants

import tiny
from mock_hub import MockHub
from skimrank import SkimrankError
from skimrank_bench.datasets import Dataset

QUERY, TEXTS = "ferry fare?", ["The ferry costs 4 euros."]
OUT_OF_REACH = ["silent", "down", "offline"]
HANG_SECONDS = 60


@pytest.fixture
def hub(qwen, monkeypatch, tmp_path):
    """The client reads HF_ENDPOINT and its fellows at import, so what it made of them is replaced."""
    with MockHub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        hub.publish("org/model", qwen, **{"results.json": b"{}"})
        patched = {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_ETAG_TIMEOUT": 10**9,
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in patched.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", hub.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        huggingface_hub.close_session()
        # On a busy machine, even a hub that is up may take longer than a user's is given.
        monkeypatch.setattr("skimrank_engine.models.hub_client.SECONDS_IF_CACHED", HANG_SECONDS)
        yield hub
        hub.state = "up"
        hub.ended.set()
        # A call that was given up on goes on retrying. At a closed port, it would close the next test's session.
        for thread in threading.enumerate():
            if thread.name == "skimrank-hub":
                thread.join(HANG_SECONDS)
        hub.shutdown()
        huggingface_hub.close_session()


@pytest.fixture
def cut_off(hub, monkeypatch):
    watchdog = threading.Timer(HANG_SECONDS, hub.ended.set)

    def cut_off(state):
        hub.state = state
        watchdog.start()
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", state == "offline")
        for name in ("SECONDS_IF_CACHED", "SECONDS_IF_NEEDED"):
            monkeypatch.setattr(f"skimrank_engine.models.hub_client.{name}", 0.2)

    yield cut_off
    watchdog.cancel()
    assert not hub.ended.is_set(), "it waited on the silent hub"


def cache_as_transformers_does(name, *files):
    for file in files:
        huggingface_hub.hf_hub_download(name, file)


@pytest.mark.parametrize("state", [*OUT_OF_REACH, "gated"])
def test_a_cached_model_and_adapter_start_without_the_hub(hub, cut_off, load, lora, state):
    hub.publish("org/adapter", lora)
    want = load("org/model", adapter="org/adapter").score(QUERY, TEXTS)
    cut_off(state)
    assert load("org/model", adapter="org/adapter").score(QUERY, TEXTS) == want
    assert "results.json" not in hub.downloads


@pytest.mark.parametrize("state", OUT_OF_REACH)
def test_a_model_that_is_not_wholly_cached_fails_without_the_hub(hub, cut_off, load, qwen, state):
    hub.publish("org/partial", qwen)
    cache_as_transformers_does("org/partial", "config.json", "preprocessor_config.json", "tokenizer.json")
    cut_off(state)
    with pytest.raises(SkimrankError, match="org/model: not a folder, and cannot be downloaded"):
        load("org/model")
    with pytest.raises(SkimrankError, match=r"org/partial: model\.safetensors.* is not cached"):
        load("org/partial")


def test_a_sharded_model_that_transformers_cached_is_complete(hub, cut_off, load, tmp_path):
    from transformers import AutoModelForImageTextToText

    sharded = tiny.save_model(tmp_path / "sharded", tiny.config("qwen"), max_shard_size="500kB")
    (sharded / "model.safetensors").unlink(missing_ok=True)
    hub.publish("org/sharded", sharded, **{"results.json": b"{}"})
    AutoModelForImageTextToText.from_pretrained("org/sharded")
    cache_as_transformers_does("org/sharded", "preprocessor_config.json", "tokenizer.json")
    cut_off("offline")
    assert load("org/sharded").score(QUERY, TEXTS) == load(sharded).score(QUERY, TEXTS)


def test_a_record_that_is_not_cached_is_not_taken_for_none(hub, cut_off, load, lora, monkeypatch):
    hub.publish("org/adapter", lora, **{"skimrank.json": b'{"font_size": 10}'})
    cache_as_transformers_does("org/adapter", "adapter_config.json", "adapter_model.safetensors")
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(SkimrankError, match=r"skimrank\.json is not cached"):
            load(adapter="org/adapter")
    assert load(adapter="org/adapter").engine.model.profile.page.font_size == 10


def test_a_vision_model_does_not_wait_for_saved_modules_that_are_not_cached(hub, cut_off, load, qwen, monkeypatch):
    hub.publish("org/model", qwen, **{"modules.json": b"[]"})
    files = "config.json", "preprocessor_config.json", "tokenizer.json", "model.safetensors"
    cache_as_transformers_does("org/model", *files)
    cut_off("silent")
    monkeypatch.setattr("skimrank_engine.models.hub_client.SECONDS_IF_NEEDED", 2 * HANG_SECONDS)
    assert load("org/model").score(QUERY, TEXTS) == load().score(QUERY, TEXTS)


def test_a_new_commit_is_followed(hub, load, lora):
    for size in (10, 14):
        hub.publish("org/adapter", lora, **{"skimrank.json": json.dumps({"font_size": size}).encode()})
        assert load(adapter="org/adapter").engine.model.profile.page.font_size == size


def test_a_revision_pins_a_model_and_an_adapter(hub, cut_off, load, qwen, lora):
    old_model = hub.publish("org/model", qwen, "v1")
    old_adapter = hub.publish("org/adapter", lora, **{"skimrank.json": b'{"font_size": 10}'})
    new_model = hub.publish("org/model", qwen, **{"README.md": b"new"})
    new_adapter = hub.publish("org/adapter", lora, **{"skimrank.json": b'{"font_size": 14}'})

    def loaded(**settings):
        profile = load("org/model", adapter="org/adapter", **settings).engine.model.profile
        return profile.commit, profile.adapter_commit, profile.page.font_size

    assert loaded() == (new_model, new_adapter, 14)
    assert loaded(revision="v1", adapter_revision=old_adapter) == (old_model, old_adapter, 10)
    with pytest.raises(SkimrankError, match="org/model: it has no such revision"):
        loaded(revision="v2")
    with pytest.raises(SkimrankError, match="it is a folder, so it has no revision"):
        load(revision="v1")
    cut_off("silent")
    assert loaded(revision="v1", adapter_revision=old_adapter) == (old_model, old_adapter, 10)
    assert loaded() == (new_model, new_adapter, 14)


def test_a_repository_that_holds_only_an_adapter_loads_its_base(hub, cut_off, load, lora):
    config = json.loads((lora / "adapter_config.json").read_text()) | {"base_model_name_or_path": "org/model"}
    hub.publish("org/adapter", lora, **{"adapter_config.json": json.dumps(config).encode()})
    want = pytest.approx(load(adapter=lora).score(QUERY, TEXTS))
    assert load("org/adapter").score(QUERY, TEXTS) == want
    cut_off("offline")
    assert load("org/adapter").score(QUERY, TEXTS) == want


def test_a_gated_or_private_model_s_error_says_how_to_log_in(hub, load):
    hub.state = "gated"
    for name, cause in (("org/model", "gated"), ("org/secret", "private")):
        with pytest.raises(SkimrankError, match=f"{name}: .*{cause}.*hf auth login"):
            load(name)


def test_a_cached_teacher_and_cross_encoder_start_with_a_silent_hub(hub, cut_off, cli, load, qwen, tmp_path):
    from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

    from skimrank_engine.workflows.training.teacher_model import TeacherModel

    sizes = {"vocab_size": 8, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "num_labels": 1}
    BertForSequenceClassification(BertConfig(**sizes)).save_pretrained(tmp_path / "bert")
    BertTokenizer().save_pretrained(tmp_path / "bert")
    hub.publish("org/teacher", tmp_path / "bert")
    hub.repositories["org/collection"] = {
        "corpus.jsonl": b'{"_id": "a", "text": "ferry"}\n{"_id": "b", "text": "owls"}',
        "queries.jsonl": b'{"_id": "q", "text": "ferry"}',
        "qrels/test.tsv": b"query-id\tcorpus-id\tscore\nq\ta\t1",
    }
    engine = load().engine
    want = TeacherModel("org/teacher", engine, 1).logits([(QUERY, TEXTS[0])])
    assert list(Dataset("org/collection").queries) == ["q"]
    cut_off("silent")
    assert TeacherModel("org/teacher", engine, 1).logits([(QUERY, TEXTS[0])]) == want
    ran = cli("eval", "org/collection", "--mode", "none", "--cross-encoder", "org/teacher", "--output", tmp_path)
    assert ran.status == 0, ran.err
