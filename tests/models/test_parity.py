"""Logits against transformers on small random checkpoints."""

import numpy as np
import pytest
import torch

import tiny
from files import noise
from reference import Reference
from skimrank_engine.documents.plan import draw_sheets
from skimrank_kernels import TORCH, TRITON

QUERY = "ferry fare?"
QWEN_DOCUMENTS = [
    '"The ferry costs 4 euros."',
    noise(150, 70),
    [noise(64, 200, 1), noise(96, 32, 2), noise(305, 30, 3)],
    ["A caption, which follows its image.", noise(128, 128, 4)],
]
SMOL_DOCUMENTS = ["The ferry costs 4 euros.", noise(512, 512), [noise(512, 512, 1), noise(512, 512, 2), "A caption."]]


def assert_matches(got, want, tolerance=1e-3):
    assert np.ptp(want) > 0.05, "the documents must score apart for this to show anything"
    np.testing.assert_allclose(got, want, atol=tolerance, rtol=0)


@pytest.mark.parametrize("tied", [True, False])
def test_qwen(tmp_path, load, tied):
    folder = tiny.save_model(tmp_path, tiny.config("qwen", tied), max_shard_size="5GB" if tied else "300KB")
    reranker, want = load(folder, store=tmp_path / "store"), Reference(folder).scores(QUERY, QWEN_DOCUMENTS)
    assert_matches(reranker.score(QUERY, QWEN_DOCUMENTS), want)
    reranker.index(dict(zip("abcd", QWEN_DOCUMENTS, strict=True)))
    assert_matches(load(folder, store=tmp_path / "store").score(QUERY, ids=list("abcd")), want)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_rslora": True, "rank_pattern": {"q_proj": 2}, "alpha_pattern": {"up_proj": 1}},
        {"target_modules": ["qkv", "linear_fc2", "v_proj"]},
    ],
)
def test_qwen_with_lora(tmp_path, load, qwen, options):
    adapter = tiny.save_adapter(tmp_path, qwen, **options)
    want = Reference(qwen, adapter).scores(QUERY, QWEN_DOCUMENTS)
    assert_matches(load(adapter=adapter, text_as="tokens").score(QUERY, QWEN_DOCUMENTS), want)
    assert np.abs(load().score(QUERY, QWEN_DOCUMENTS) - want).max() > 0.01


def test_qwen_document_first_with_an_instruction(load, qwen):
    want = Reference(qwen).scores(QUERY, QWEN_DOCUMENTS, instruction="Find fares.", document_first=True)
    assert_matches(load(order="document-first").score(QUERY, QWEN_DOCUMENTS, instruction="Find fares."), want)


def test_smolvlm(load, smol):
    want = Reference(smol).scores(QUERY, SMOL_DOCUMENTS)
    assert_matches(load(smol, text_as="tokens").score(QUERY, SMOL_DOCUMENTS), want)


def test_smolvlm_reads_a_large_image_as_its_tiles(load, smol):
    image = noise(1024, 1024)
    tiles = [image.crop((x, y, x + 512, y + 512)) for y in (0, 512) for x in (0, 512)]
    assert load(smol).score(QUERY, [image])[0] == pytest.approx(Reference(smol).score(QUERY, tiles), abs=1e-3)


def test_rendered_text_scores_as_its_pages(load, qwen):
    reranker, text = load(text_as="pixels", font_size=40), "The ferry costs four euros. " * 30
    (candidate,) = reranker.engine.corpus.inline([text])
    pages = draw_sheets(
        candidate.source, candidate.outline.layout.sections[0].sheets, reranker.engine.model.profile.page
    )
    assert len(pages) == 2
    assert reranker.score(QUERY, [text])[0] == pytest.approx(Reference(qwen).score(QUERY, pages), abs=1e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.02), ("bfloat16", 0.1)])
def test_sixteen_bits(load, qwen, dtype, tolerance):
    assert_matches(
        load(dtype=dtype).score(QUERY, QWEN_DOCUMENTS), Reference(qwen).scores(QUERY, QWEN_DOCUMENTS), tolerance
    )


@pytest.mark.parametrize("default", [torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("family", ["qwen", "smol"])
def test_a_program_that_sets_torchs_default_dtype_gets_the_same_scores(load, request, family, default):
    def scores():
        reranker, ids = load(request.getfixturevalue(family)), ["text", "image"]
        reranker.index(dict(zip(ids, ["A caption.", noise(64, 64)], strict=True)))
        reranker.calibrate(["a", "b", "c", "d"], order="document-first", depth=2, keep=0.5)
        return [reranker.score(QUERY, ids=ids, mode=mode).tolist() for mode in ("exact", "fast")]

    want = scores()
    torch.set_default_dtype(default)
    try:
        assert scores() == want
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("ops", [TRITON, TORCH], ids=["triton", "twins"])
def test_the_whole_model_on_other_kernels(load, qwen, ops, monkeypatch):
    pytest.importorskip("triton")
    for module in ("decoder", "vision"):
        monkeypatch.setattr(f"skimrank_engine.models.{module}.ops_for", lambda *_: ops)
    documents = [QWEN_DOCUMENTS[0], ["A caption.", noise(64, 64)]]
    assert_matches(load(batch_tokens=20).score(QUERY, documents), Reference(qwen).scores(QUERY, documents))
