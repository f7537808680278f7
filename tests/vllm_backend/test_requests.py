"""What needs no engine: the ids that vLLM's prefix cache sees, and settings that are refused."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tiny
from skimrank import SkimrankError
from skimrank_engine.models.prompts import Prompt
from skimrank_engine.models.segment import text_segment
from skimrank_engine.pairs.windows import NO_DOCUMENT
from skimrank_engine.runtime.interface import Pair
from skimrank_engine.runtime.vllm import backend
from skimrank_engine.runtime.vllm.messages import describe
from skimrank_engine.store.entry import Entry

IMAGE = 999


def entry(key, tokens):
    return Entry(key, "", torch.zeros(1, 1, tokens, 1))


def tokens(key, head, size, tail, stored, pooled=False):
    prompt = Prompt(text_segment(range(300, 300 + head)), text_segment(range(500, 500 + tail)), 0)
    window = replace(NO_DOCUMENT, ids=np.array([7, *[IMAGE] * size]))
    pair = Pair(prompt, window, (), entry(key, size + 1)) if stored else Pair(prompt, window, [entry(key, size)])
    return describe(pair, IMAGE, pooled, entry("head", head) if stored else None)[0].tokens


@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 40), st.booleans())
def test_a_block_with_any_of_a_document_holds_all_128_bits_of_its_digest(head, size, tail, stored):
    one, same, other = (tokens(key, head, size, tail, stored) for key in "aab")
    start = (head + (not stored)) // 16 * 16
    assert len(one) == head + 1 + size + tail
    assert np.array_equal(one, same)
    assert np.array_equal(one[:start], other[:start]), "the query's whole blocks stay shared"
    assert len(one) < start + 16 or np.count_nonzero(one[start : start + 16] != other[start : start + 16]) > 12


@given(st.integers(1, 70), st.integers(1, 70), st.integers(16, 40), st.booleans())
def test_no_block_with_a_pooled_token_repeats(head, size, tail, stored):
    one, again = (tokens("a", head, size, tail, stored, pooled=True) for _ in range(2))
    start = (len(one) - tail) // 16 * 16
    assert np.array_equal(one[:start], again[:start])
    assert not np.array_equal(one[start : start + 16], again[start : start + 16])


def test_without_vllm_the_error_names_the_install_command(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(SkimrankError, match=r'pip install ".\[vllm\]"'):
        load(backend="vllm")


@pytest.fixture
def refused(load, monkeypatch):
    monkeypatch.setattr(backend, "require", lambda *_: None)

    def check(message, **settings):
        with pytest.raises(SkimrankError, match=message):
            load(backend="vllm", **settings)

    return check


def test_only_a_document_first_prompt_with_the_models_own_weights_reuses_prefixes(load, monkeypatch, lora):
    monkeypatch.setattr(backend, "require", lambda *_: None)

    def reuses(adapter=None, **settings):
        router = load(backend="vllm", adapters={"legal": lora}, **settings).engine.router
        return router.choose("fare?", None, None, adapter)[0].exit.prefixes is not None

    assert reuses(order="document-first")
    assert not reuses(order="query-first")
    assert not reuses(order="document-first", prefix_cache=False)
    assert not reuses("legal", order="document-first")


def test_a_family_with_other_layers_is_refused(refused, tmp_path):
    refused("no layers like this model's", model=tiny.save_model(tmp_path, tiny.library_config("glm4v")))


def test_options_that_would_spoil_scores_are_refused(refused):
    refused("cannot set 'enable_chunked_prefill'", vllm_options={"enable_chunked_prefill": True})
    refused("multiple of 16", vllm_options={"block_size": 8})
    refused("divide the model's 4 heads", tensor_parallel_size=3)


@pytest.mark.parametrize("record", [{"order": "document-first"}, {"text_as": "pixels"}, {"font_size": 10}])
def test_a_named_adapter_must_agree_with_the_reranker(refused, lora, tmp_path, record):
    folder = shutil.copytree(lora, tmp_path / "adapter")
    (folder / "skimrank.json").write_text(json.dumps(record))
    refused(f"adapter 'legal': it was trained with {next(iter(record))}=", adapters={"legal": folder})


def test_a_named_adapter_must_exist_and_leave_the_tower_alone(refused, qwen, lora, tmp_path):
    refused("adapter 'legal': .*no such folder", adapters={"legal": tmp_path / "absent"})
    tower = tiny.save_adapter(tmp_path, qwen, target_modules=["qkv"])
    refused("only decoder layers", adapters={"legal": tower})
    refused("only decoder layers", adapter=tower, adapters={"legal": lora})
