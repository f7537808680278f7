"""What calibration saves when the user asks for nothing in particular, and which documents that holds for."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest

from skimrank import CalibrationError, SkimrankError
from skimrank_bench.random_model import random_text
from skimrank_engine.scoring import fusion
from skimrank_engine.workflows.calibration import calibrator as calibrating

CHANCE = random.Random(0)
TEXTS = {f"t{n}": random_text(8 + n, CHANCE) for n in range(4)}
QUERIES = {str(n): random_text(4, CHANCE) for n in range(24)}
QUERY = "ferry fare?"
IDS = list(TEXTS)
SHALLOW = {"order": "document-first", "depth": 1, "keep": 1.0}
FORMAT_1 = Path(__file__).parents[1] / "store" / "format-1"
FORMAT_2 = Path(__file__).parent / "format-2"


@pytest.fixture
def reranker(load, tmp_path):
    reranker = load(store=tmp_path / "store")
    reranker.index(TEXTS)
    return reranker


@pytest.fixture
def estimate(monkeypatch):
    """What real models gave. A random one gives no estimate that a test could rely on."""
    monkeypatch.setattr(fusion, "weight_without_labels", lambda *_: 0.97)
    return 0.97


def fused(reranker, **options):
    return reranker.rank(QUERY, ids=IDS, retriever_scores=[3, 1, 4, 2], **options)


def test_without_labels_the_weight_changes_only_on_request(reranker, estimate):
    before = fused(reranker)
    calibration = reranker.calibrate(QUERIES, **SHALLOW)
    assert fused(reranker) == before
    assert calibration.fusion_estimate == estimate
    reranker.calibrate(QUERIES, fusion_weight="estimate", **SHALLOW)
    assert fused(reranker) == fused(reranker, fusion_weight=estimate) != before
    reranker.calibrate(QUERIES, fusion_weight="default", **SHALLOW)
    assert fused(reranker) == before
    with pytest.raises(SkimrankError, match="estimate, default"):
        reranker.calibrate(QUERIES, fusion_weight="auto")


@pytest.mark.parametrize("earlier", [{"fusion_weight": 0.0}, {"qrels": {query: {"t0": 1} for query in QUERIES}}])
def test_a_saved_weight_outlasts_a_calibration_without_labels(reranker, estimate, earlier):
    weight = reranker.calibrate(QUERIES, **SHALLOW, **earlier).readout.fusion_weight
    assert weight is not None
    assert reranker.calibrate(QUERIES, **SHALLOW).readout.fusion_weight == weight


def test_the_command_prints_the_estimate_and_saves_it_on_request(cli, qwen, reranker, estimate, tmp_path):
    flags = "--model", qwen, "--dtype", "float32", "--store", tmp_path / "store", "--depth", 1, "--max-queries", 8
    printed = cli("calibrate", *flags).out
    assert "0.97; --fusion-weight estimate" in printed
    assert f"{fusion.DEFAULT_WEIGHT:.2f} (the default)" in printed
    for asked, saved in (("estimate", estimate), ("0.25", 0.25)):
        assert json.loads(cli("calibrate", *flags, "--fusion-weight", asked, "--json").out)["fusion_weight"] == saved


def test_a_misspelt_store_is_not_made(cli, qwen, tmp_path):
    ran = cli("calibrate", "--model", qwen, "--store", tmp_path / "typo")
    assert not (tmp_path / "typo").exists()
    assert (ran.status, "typo" in ran.err) == (1, True)


@pytest.mark.parametrize("mode", ["fast", "cascade"])
def test_a_readout_for_its_own_documents_refuses_all_others(load, reranker, tmp_path, mode):
    assert not reranker.calibrate(QUERIES, target=0.9, **SHALLOW).documents_held_out
    reranker.index({"later": "barn owls", "t0": "the ferry", "copy": TEXTS["t1"]})
    reopened = load(store=tmp_path / "store")
    options = {"mode": mode, "rescore": 1}
    assert len(reopened.rank(QUERY, ids=["t1", "t2", "copy"], **options)) == 3
    assert len(reopened.rank(QUERY, list(TEXTS.values()), **options)) == 4
    others = {
        "'later'": {"ids": ["t1", "later"]},
        "'t0'": {"ids": ["t1", "t0"]},
        "document 1": {"documents": [TEXTS["t1"], "inline"]},
    }
    for name, candidates in others.items():
        with pytest.raises(SkimrankError, match=f"{name}: the readout holds only.*calibrate"):
            reopened.rank(QUERY, **candidates, **options)
        assert len(reopened.rank(QUERY, **candidates)) == 2


def test_the_search_never_chooses_a_setting_as_costly_as_exact(reranker, monkeypatch):
    """Here only the whole model, in its own order, agrees."""
    fit_readout = calibrating.fit_readout

    def strict(*arguments):
        fit = fit_readout(*arguments)
        return replace(fit, agreement=next(agreements))

    monkeypatch.setattr(calibrating, "fit_readout", strict)
    agreements = iter([0, 0, 0, 0, 1] * 2)
    with pytest.raises(CalibrationError, match="cheaper than exact") as refusal:
        reranker.calibrate(QUERIES, order="query-first", max_queries=4)
    whole = refusal.value.calibration.trials[-1]
    assert (whole.agreement, whole.cost >= 1) == (1, True)
    costly = replace(refusal.value.calibration, trials=[whole, whole])
    assert "no setting costs less" in str(CalibrationError(costly))
    agreements = iter([1])
    assert reranker.calibrate(QUERIES, order="query-first", depth=5, max_queries=4).readout.setting == whole.setting


def test_the_format_2_readout_opens_whole(load):
    """The fixture is what users have on disk. Never write it again: a later format must open it as it is."""
    expected = json.loads((FORMAT_2 / "scores.json").read_text())
    reranker = load(FORMAT_1 / "model", text_as="tokens", readout=FORMAT_2 / "readout.safetensors")
    scores = reranker.score(expected["query"], expected["documents"], mode="fast")
    assert scores == pytest.approx(expected["fast"], abs=1e-3)
    assert reranker.engine.readouts.find(None).fusion_weight == 0.25
    with pytest.raises(SkimrankError, match="holds only for the 2 documents"):
        reranker.score(QUERY, ["another"], mode="fast")
