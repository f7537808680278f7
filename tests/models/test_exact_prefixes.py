"""`exact` on a document-first prompt keeps each document's keys and values."""

import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tiny
from files import noise
from readouts import with_margin_readout
from reference import Reference
from skimrank import NotFiniteError, Reranker
from skimrank_bench.random_model import random_text

QUERY = "ferry fare?"
OTHER_QUERY = '"Which" owls hunt at night, and where?'
# From each document-first prompt to its settings, and to the reference's.
PROMPTS = {
    "smolvlm": ({"text_as": "tokens"}, {}),
    "qwen3_vl, yes-no": ({"prompt": "yes-no"}, {"yes_no": True}),
    "qwen3_vl, reranker": ({"order": "document-first"}, {"document_first": True}),
    "qwen2_5_vl": ({}, {}),
    "glm4v": ({}, {}),
}
DOCUMENTS = {"text": "The ferry costs 4 euros", "image": noise(64, 96), "both": [noise(96, 64, 1), "A caption"]}
IDS = list(DOCUMENTS)


@pytest.fixture
def load_first(load):
    return lambda **settings: load(prompt="yes-no", **settings)


def tokens_run(reranker, monkeypatch):
    """A list that gets the count of tokens in each pass through the decoder."""
    counts, decoder = [], reranker.engine.model.decoder
    embed = decoder._embed
    monkeypatch.setattr(decoder, "_embed", lambda batch: counts.append(len(batch.ids)) or embed(batch))
    return counts


def warm_tokens(reranker, query, pairs):
    _, prompt = reranker.engine.router.choose(query, None, None)
    assert prompt.lead
    return pairs * (len(prompt.tail) - prompt.lead)


@pytest.mark.parametrize("name", PROMPTS)
def test_cold_and_warm_match_transformers(load, request, tmp_path, monkeypatch, name):
    settings, options = PROMPTS[name]
    if name in ("qwen2_5_vl", "glm4v"):
        folder, side = tiny.save_model(tmp_path, tiny.library_config(name)), 112
    else:
        folder, side = (
            (request.getfixturevalue("smol"), 512) if name == "smolvlm" else (request.getfixturevalue("qwen"), 96)
        )
    documents = [
        "The ferry costs 4 euros",
        noise(side, side),
        [noise(side, side, 1), noise(side, side, 2), "A caption"],
    ]
    reranker, reference = load(folder, **settings), Reference(folder)
    cold = reranker.score(QUERY, documents)
    np.testing.assert_allclose(cold, reference.scores(QUERY, documents, **options), atol=1e-3, rtol=0)
    counts = tokens_run(reranker, monkeypatch)
    warm = reranker.score(OTHER_QUERY, documents)
    np.testing.assert_allclose(warm, reference.scores(OTHER_QUERY, documents, **options), atol=1e-3, rtol=0)
    assert counts == [warm_tokens(reranker, OTHER_QUERY, 3)]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_same_request_gives_the_same_logits_cold_warm_and_evicted(load_first, tmp_path, dtype):
    reranker = load_first(dtype=dtype, store=tmp_path, batch_tokens=60)
    reranker.index(DOCUMENTS)
    runs = [reranker.score(QUERY, ids=IDS).tolist() for _ in range(2)]
    forgetful = load_first(dtype=dtype, store=tmp_path, batch_tokens=60, host_cache_bytes=0, gpu_cache_bytes=0)
    runs += [forgetful.score(QUERY, ids=IDS).tolist() for _ in range(2)]
    assert runs == runs[:1] * 4


@pytest.fixture(scope="module")
def with_and_without(qwen):
    def load(**settings):
        return Reranker(qwen, dtype="float32", prompt="yes-no", **settings)

    with load() as reusing, load(prefix_cache=False) as whole:
        yield reusing, whole


@given(
    st.text("\"'.( \nab?é", min_size=1, max_size=6).filter(str.strip),
    st.sampled_from([None, "{query} Is it so?", "Is it ba{query}?", "Does it fit"]),
    st.sampled_from([None, 9]),
)
def test_any_query_and_instruction_scores_as_without_them(with_and_without, query, instruction, cut):
    options = {"instruction": instruction, "max_document_tokens": cut}
    got, want = (each.rank(query, ["bal kul mir son tel " * 3], **options)[0] for each in with_and_without)
    assert (got.logit, got.tokens) == (pytest.approx(want.logit, abs=1e-4), want.tokens)


def test_a_query_that_merges_with_the_fixed_words_runs_whole(with_and_without):
    instruction = "bal ki{query}"  # with "l" it is one token
    route, _ = with_and_without[0].engine.router.choose("l", instruction, None)
    assert route.prefixes is None
    got, want = (each.score("l", ["mir"], instruction=instruction) for each in with_and_without)
    np.testing.assert_allclose(got, want, atol=1e-4)


def test_a_long_text_is_reused_by_queries_of_other_lengths(load, smol, monkeypatch):
    reranker, text = load(smol, text_as="tokens"), random_text(2500, random.Random(0))
    (first,) = reranker.rank("bal", [text])
    counts = tokens_run(reranker, monkeypatch)
    reranker.rank("bal kul mir son", [text])
    assert sum(counts) == warm_tokens(reranker, "bal kul mir son", len(first.parts))
    assert len(first.parts) == 2


def test_a_cascade_rescores_from_them(load_first, monkeypatch):
    reranker = with_margin_readout(load_first())
    reranker.index(DOCUMENTS)
    reranker.score(OTHER_QUERY, ids=IDS)
    reranker.score(OTHER_QUERY, ids=IDS, mode="fast")
    counts = tokens_run(reranker, monkeypatch)
    reranker.rank(QUERY, ids=IDS, mode="cascade", rescore=2)
    assert counts[1:] == [warm_tokens(reranker, QUERY, 2)]


def test_they_go_to_disk_only_on_request_and_their_size_comes_first(load_first, tmp_path, monkeypatch):
    def size():
        return sum(path.stat().st_size for path in tmp_path.rglob("*.safetensors"))

    reranker, estimates = load_first(store=tmp_path), []
    reranker.index(DOCUMENTS)
    before = size()
    want = reranker.score(QUERY, ids=IDS)
    assert size() == before
    reranker.index(DOCUMENTS, prefixes=True, on_estimate=estimates.append)
    assert estimates[0].prefix_bytes == pytest.approx(size() - before, rel=0.01)

    restarted = load_first(store=tmp_path)
    restarted.warm_up()
    counts = tokens_run(restarted, monkeypatch)
    np.testing.assert_allclose(restarted.score(QUERY, ids=IDS), want, atol=1e-4)
    assert counts == [warm_tokens(restarted, QUERY, 3)]
    restarted.delete(IDS)
    assert (size(), restarted.engine.tiers.host.used) == (0, 0)


def test_the_command_prints_their_size(cli, qwen, tmp_path):
    (note := tmp_path / "note.txt").write_text("The ferry costs 4 euros")
    command = "index", note, "--model", qwen, "--store", tmp_path / "store", "--prefixes"
    assert "prefixes take about" in cli(*command, "--prompt", "yes-no").out
    assert "puts the query first" in cli(*command).err
    assert "prefix_cache is off" in cli(*command, "--prompt", "yes-no", "--no-prefix-cache").err


def test_with_no_store_they_never_push_visual_tokens_out(load_first, monkeypatch):
    documents = {str(n): noise(128, 128, n) for n in range(12)}
    reranker = load_first(host_cache_bytes=450_000, device="cpu")
    reranker.index(documents)
    visual = reranker.engine.tiers.host.used
    monkeypatch.setattr(reranker.engine.model, "tower", None)
    for query in (QUERY, OTHER_QUERY):
        reranker.score(query, ids=list(documents))
    assert visual < reranker.engine.tiers.host.used <= 450_000
    assert reranker.engine.tiers.hits["miss"] > len(documents), "the prefixes must not all fit"


def test_a_prefix_that_is_not_finite_is_an_error_and_is_not_kept(load_first):
    reranker = load_first()
    reranker.warm_up()
    decoder = reranker.engine.model.decoder
    (token,) = reranker.engine.model.prompter.encode(" kul")
    with torch.inference_mode():
        decoder._embeddings = decoder._embeddings.clone()
        decoder._embeddings[token] = torch.inf
    with pytest.raises(NotFiniteError, match="document 1"):
        reranker.score(QUERY, ["bal", "bal kul"])
    assert reranker.engine.tiers.host.used + reranker.engine.tiers.gpu.used == 0


def test_an_adapter_never_reads_the_base_model_s(load_first, tmp_path, qwen, lora):
    load_first(store=tmp_path).index(DOCUMENTS, prefixes=True)
    got = load_first(store=tmp_path, adapter=lora).score(QUERY, ids=IDS)
    np.testing.assert_allclose(got, Reference(qwen, lora).scores(QUERY, DOCUMENTS.values(), yes_no=True), atol=1e-3)
