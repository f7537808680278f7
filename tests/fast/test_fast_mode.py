import json
import random
import shutil

import numpy as np
import pytest
from PIL import Image

from files import noise, pdf
from readouts import with_margin_readout
from skimrank import CalibrationError, Reranker, SkimrankError
from skimrank_bench.random_model import random_text
from skimrank_engine.pairs.corpus import owners_of
from skimrank_engine.scoring.fusion import DEFAULT_WEIGHT
from skimrank_engine.scoring.readout import FastSetting, Readout
from skimrank_engine.scoring.subsampling import kept_rows
from skimrank_engine.workflows.calibration import calibrator as calibrating

CHANCE = random.Random(0)
TEXTS = {f"t{n}": random_text(8 + n, CHANCE) for n in range(8)}
DOCUMENTS = TEXTS | {f"i{n}": noise(96, 64 + 32 * (n % 3), n) for n in range(4)}
QUERIES = [random_text(4, CHANCE) for _ in range(24)]
QUERY, IDS = "ferry fare?", list(DOCUMENTS)


@pytest.fixture(scope="module")
def calibrated(qwen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated")
    with Reranker(qwen, store=folder, dtype="float32") as reranker:
        reranker.index(DOCUMENTS)
        return folder, reranker.calibrate(QUERIES)


@pytest.fixture
def store(calibrated, tmp_path):
    return shutil.copytree(calibrated[0], tmp_path / "store")


def test_calibration_takes_the_cheapest_that_agrees(calibrated):
    _, calibration = calibrated
    plain = {FastSetting("document-first", depth, 1.0) for depth in range(1, 6)}
    assert plain < {trial.setting for trial in calibration.trials}, "RidgeRank's own form is among the settings"
    good = [trial for trial in calibration.trials if trial.agreement >= 0.9]
    assert calibration.readout.setting == min(good, key=lambda trial: trial.price).setting
    assert all(trial.speed > 0 for trial in calibration.frontier)


@pytest.mark.parametrize("order", ["document-first", "query-first"])
@pytest.mark.parametrize("pool_mean", [True, False])
def test_serving_gives_what_calibration_fitted(load, store, order, pool_mean, monkeypatch):
    seen, fit_readout = [], calibrating.fit_readout
    monkeypatch.setattr(calibrating, "fit_readout", lambda *given: seen.append(given) or fit_readout(*given))
    reranker, run = load(store=store), {str(n): dict.fromkeys(IDS, 1.0) for n in range(4)}
    readout = reranker.calibrate(
        dict(zip(run, QUERIES, strict=False)), run=run, order=order, depth=3, keep=0.5, pool_mean=pool_mean
    ).readout
    ((states, blanks, *_),) = seen
    products = [np.einsum("rkh,kh->r", rows, readout.weights.numpy()) for rows in (states, blanks)]
    fitted = products[0].reshape(4, -1) + readout.offset + readout.blank_weight * products[1][:, None]
    served = [load(store=store).score(query, ids=IDS, mode="fast") for query in QUERIES[:4]]
    np.testing.assert_allclose(np.sort(served, axis=0), np.sort(fitted, axis=0), atol=5e-3)
    assert readout.weights[1].any() == pool_mean


def test_fast_agrees_on_new_queries_and_ignores_the_other_candidates(load, store):
    reranker, query = load(store=store), random_text(4, random.Random(1))
    fast = reranker.score(query, ids=IDS, mode="fast")
    assert np.corrcoef(fast, reranker.score(query, ids=IDS))[0, 1] > 0.8
    assert reranker.score(query, [DOCUMENTS["i1"]], mode="fast")[0] == pytest.approx(fast[IDS.index("i1")], abs=1e-3)


def test_a_cascade_rescores_the_best_few(load, store):
    reranker = load(store=store)
    results, exact = reranker.rank(QUERY, ids=IDS, mode="cascade", rescore=3), reranker.score(QUERY, ids=IDS)
    assert [result.mode for result in results] == ["exact"] * 3 + ["fast"] * 9
    assert [result.logit for result in results[:3]] == pytest.approx(exact[[r.index for r in results[:3]]], abs=1e-4)


def test_stored_prefixes_need_no_tower_and_no_layer_past_the_exit(load, store):
    first = load(store=store)
    first.calibrate(QUERIES, order="document-first", depth=2, keep=0.5)
    first.index(DOCUMENTS)
    server = load(store=store)
    assert server.score(QUERY, ids=IDS, mode="fast").tolist() == first.score(QUERY, ids=IDS, mode="fast").tolist()
    model, tiers = server.engine.model, server.engine.tiers
    assert (len(model.decoder.layers), "tower" in vars(model), tiers.hits["miss"], tiers.hits["disk"]) == (
        2,
        False,
        0,
        12,
    )
    (window,) = server.engine.corpus.stored(["t0"])[0].outline.split(999)
    shapes = {tuple(entry.values.shape) for entry, _ in tiers.host._usual.values() if entry.source == window.source}
    assert shapes == {(2, 4, len(window.ids), 32)}, "the instruction's keys are in no prefix"


def test_prefixes_are_keyed_by_all_that_changes_them(load, store, lora):
    def fast(folder, adapter=None, instruction=None, **setting):
        reranker = load(store=folder, adapter=adapter, text_as="tokens")
        reranker.index(DOCUMENTS)
        options = {"order": "document-first", "depth": 3, "keep": 0.5, "instruction": instruction} | setting
        reranker.calibrate(QUERIES[:4], **options)
        return reranker.score(QUERY, ids=IDS, mode="fast", instruction=instruction)

    for change in ({}, {"adapter": lora}, {"instruction": "Other."}, {"depth": 4}, {"keep": 0.25}, {"pattern": "ink"}):
        np.testing.assert_allclose(fast(store, **change), fast(None, **change), atol=5e-3)


def test_a_readout_is_refused_with_anything_else(load, store, lora, calibrated, tmp_path):
    (file := tmp_path / "readout.safetensors").write_bytes(calibrated[1].readout.to_bytes())
    others = {
        "model or adapter": {"adapter": lora, "text_as": "tokens"},
        "text_as": {"text_as": "pixels"},
        "precision": {"fp8": True, "device": "cpu"},
    }
    for aspect, settings in others.items():
        with pytest.raises(SkimrankError, match=f"fitted with another {aspect}"):
            load(store=store, **settings).rank(QUERY, ids=IDS, mode="fast")
        with pytest.raises(SkimrankError, match=f"fitted with another {aspect}"):
            load(readout=file, **settings)
    for reranker in (load(store=store), load(readout=file)):
        with pytest.raises(SkimrankError, match="fitted with another instruction"):
            reranker.rank(QUERY, ["text"], mode="fast", instruction="Other.")
    with pytest.raises(SkimrankError, match="run `skimrank calibrate`"):
        load().rank(QUERY, ["text"], mode="cascade")


def test_a_damaged_or_newer_readout_is_refused(calibrated):
    data = calibrated[1].readout.to_bytes()
    for spoiled, message in (
        (data[:-1] + b"\x01", "damaged"),
        (data[:99], "damaged"),
        (data.replace(b'"format":"3"', b'"format":"4"'), "format 4"),
    ):
        with pytest.raises(SkimrankError, match=message):
            Readout.from_bytes(spoiled, "the file")


def test_nothing_is_saved_when_no_setting_is_good_enough(load):
    (reranker := load()).index(DOCUMENTS)
    with pytest.raises(CalibrationError, match="nothing was saved"):
        reranker.calibrate(QUERIES[:4], target=1.0, keep=0.25)
    assert reranker.engine.readouts.find(None) is None


def test_documents_are_held_out_unless_they_are_too_few_to_teach_anything(load, calibrated):
    assert calibrated[1].documents_held_out
    search = {"order": "document-first", "depth": 1, "keep": 1.0, "target": 0.9}
    (reranker := load()).index(dict(list(TEXTS.items())[:4]))
    calibration = reranker.calibrate(QUERIES, **search)
    assert (calibration.documents_held_out, calibration.readout.agreement >= 0.9) == (False, True)
    reranker.index({str(n): random_text(8, random.Random(n)) for n in range(16)})
    with pytest.raises(CalibrationError) as refusal:
        reranker.calibrate(QUERIES, **search)
    assert refusal.value.calibration.documents_held_out


def test_calibration_without_queries_or_without_text(load):
    settings = {"depth": 1, "keep": 1.0, "order": "document-first", "max_queries": 6}
    (paged := load(max_pixels=4096)).index(
        {"a": pdf(["ferry fare and times", "owls", "x"]), "b": pdf(["bread and apple tart, rye loaf, milk " * 9])}
    )
    assert paged.calibrate(**settings).queries >= 4
    (pictures := load()).index({id_: DOCUMENTS[id_] for id_ in IDS[8:]})
    with pytest.raises(SkimrankError, match="no indexed document has text"):
        pictures.calibrate(**settings)
    assert pictures.calibrate(QUERIES, **settings).readout.fusion_weight is None


def test_the_saved_fusion_weight_is_used_in_any_mode(load, store):
    reranker, run = load(store=store), {str(n): {id_: float(id_ == IDS[n]) for id_ in IDS} for n in range(8)}
    calibration = reranker.calibrate(dict(zip(run, QUERIES, strict=False)), run=run, qrels=run, depth=1, keep=1.0)
    assert (calibration.fusion_source, calibration.readout.fusion_weight) == ("from labels", pytest.approx(0, abs=1e-6))
    scores = list(range(12))
    assert [result.index for result in reranker.rank(QUERY, ids=IDS, retriever_scores=scores)] == scores[::-1]
    documents = list(DOCUMENTS.values())
    assert load().rank(QUERY, documents, retriever_scores=scores) == load().rank(
        QUERY, documents, retriever_scores=scores, fusion_weight=DEFAULT_WEIGHT
    )


def test_calibrate_and_rank_from_the_command_line(cli, load, qwen, store, tmp_path):
    (queries := tmp_path / "queries.txt").write_text("\n".join(QUERIES[:8]))
    flags = "--model", qwen, "--dtype", "float32", "--store", store
    failed = cli("calibrate", queries, *flags, "--target", 1, "--keep", 0.25)
    assert (failed.status, "agreement" in failed.out, "nothing was saved" in failed.err) == (1, True, True)
    report = json.loads(cli("calibrate", queries, *flags, "--depth", 2, "--json", "--output", tmp_path / "readout").out)
    assert report["chosen"]["setting"]["depth"] == 2
    assert Image.open(store / "calibration.png").width > 500
    ranked = json.loads(cli("rank", QUERY, *flags, "--mode", "fast", "--json").out)
    want = load(readout=tmp_path / "readout").score(QUERY, list(DOCUMENTS.values()), mode="fast")
    assert {row["id"]: row["logit"] for row in ranked} == pytest.approx(dict(zip(IDS, want, strict=True)), abs=2e-3)


def test_subsampling_keeps_markers_and_drops_blank_paper_first(load):
    engine, image = load().engine, Image.new("RGB", (128, 128), "white")
    image.paste(noise(128, 64), (0, 64))
    candidate = engine.corpus.read([image, "caption"], "")
    (window,), token = candidate.outline.split(999), engine.model.prompter.image_token
    (features,) = engine.encoder.features([window], owners_of([candidate]))
    rows, inked = kept_rows(window, features, token, 0.5, "ink")
    assert inked.tolist() == list(range(8, 16))
    assert set(np.flatnonzero(window.ids != token)) < set(rows)
    assert kept_rows(window, features, token, 0.5, "even")[1].tolist() == [0, 2, 5, 7, 8, 10, 13, 15]


def test_prefixes_made_in_fp8_are_never_read_without_it(load, tmp_path):
    documents = {"a": random_text(30, CHANCE), "b": noise(64, 64)}
    rounded = with_margin_readout(load(store=tmp_path, fp8=True))
    rounded.index(documents)
    rounded.score(QUERY, ids=["a", "b"], mode="fast")
    got = with_margin_readout(load(store=tmp_path)).score(QUERY, ids=["a", "b"], mode="fast")
    want = with_margin_readout(load()).score(QUERY, list(documents.values()), mode="fast")
    np.testing.assert_allclose(got, want, atol=1e-4)
