"""How calibration chooses: the staged search on made-up qualities, then labels, teachers and budgets on a model."""

import json
import random
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from files import noise, pdf
from skimrank import CalibrationError, SkimrankError
from skimrank_bench.random_model import random_text
from skimrank_engine.scoring.readout import FastSetting
from skimrank_engine.workflows.calibration.costs import Cost
from skimrank_engine.workflows.calibration.judges import ByAgreement, ByLabels
from skimrank_engine.workflows.calibration.stages import Ground, Stages
from skimrank_engine.workflows.calibration.wishes import Search

CHANCE = random.Random(0)
TEXTS = {f"t{n}": random_text(8 + n, CHANCE) for n in range(6)}
IDS = list(TEXTS)
QUERIES = {str(n): random_text(4, CHANCE) for n in range(40)}
RUN = {query: dict.fromkeys(IDS, 1.0) for query in QUERIES}
PLAIN = {"order": "document-first", "tail": "whole", "first": 0, "int8": False}
TAILS = {"whole": 31, "short": 25, "bare": 15}


@cache
def cost(setting):
    tokens = TAILS[setting.tail] if setting.uses_prefix else 31 + 66 * setting.keep
    work = tokens * setting.band / 2910
    size = 70 * setting.keep * (setting.components // 2 or 408 * setting.band)
    return Cost(work, size, work / (1.5 if setting.int8 else 1) + size / 5e6)


def searched(holds, **wishes):
    """The chosen setting, and the token-layers that were run to find it."""
    fits, spent = {}, []

    def measure(setting, depths):
        spent.append(cost(setting).cost * 2910)
        for depth in depths:
            own = FastSetting(**vars(setting) | {"depth": depth})
            fits[own] = SimpleNamespace(agreement=float(holds(own)))

    ground = Ground("query-first", 30, 384, True, lambda _: 2048, True, cost, measure, fits)
    stages = Stages(ground, Search(**wishes), ByAgreement(0.9))
    stages.run()
    return next(iter(stages.adequate()), None), sum(spent)


@settings(max_examples=12)
@given(st.integers(4, 29), st.integers(0, 15), st.sampled_from(["short", "bare"]), st.booleans())
def test_the_search_finds_the_leanest_band_within_its_budget(depth, first, tail, int8):
    first = min(first, depth - 1)

    def holds(own):
        lean = own.first <= first and TAILS[own.tail] >= TAILS[tail] and own.int8 <= int8
        return lean and own.uses_prefix and own.keep == 1 and own.depth >= depth and not 0 < own.components < 96

    chosen, spent = searched(holds)
    assert (chosen.first, chosen.depth, chosen.tail, chosen.int8) == (first, depth, tail, int8)
    assert 96 <= chosen.components < 192 or chosen.components == round(chosen.band * 384 / 64 / 32) * 32
    assert spent < 2 * 30 * (3 * 31 + 97 + 64 + 48), "twice every depth of both orders, at three kept fractions"


def test_what_does_not_hold_is_declined():
    plain = FastSetting("document-first", 9, 1.0)
    assert searched(lambda own: own == plain)[0] == plain
    assert searched(lambda own: not own.uses_prefix and own.depth > 3)[0] == FastSetting("query-first", 4, 0.25)
    assert searched(lambda own: False)[0] is None


def test_a_budget_overrules_the_price_and_names_narrow_the_search():
    def holds(own):
        return own.uses_prefix and own.keep == 1 and own.depth > (14 if own.components else 11) and own.first <= 7

    assert not searched(holds)[0].components
    chosen, _ = searched(lambda own: holds(own) or (own.depth == 12 and own.components > 300), max_bytes=20_000)
    assert cost(chosen).bytes <= 20_000
    named = {"first": 2, "tail": "short", "components": 10, "int8": False, "keep": 1.0}
    assert searched(lambda own: own.depth > 11, **named)[0] == FastSetting("document-first", 12, **named)


@pytest.mark.parametrize("wish", [{"components": 64}, {"max_bytes": 30_000}])
def test_a_codec_that_only_a_deep_band_bears_is_found(wish):
    def agreement(own):
        return 0.7 + own.depth / 100 - (own.depth < 28) * bool(own.components) if own.uses_prefix else 0

    chosen, _ = searched(agreement, **wish)
    assert chosen.components


def test_the_luckiest_of_many_bad_settings_is_seldom_taken():
    """Each loses 3 points, with a standard error of 2. Judged by its mean alone, one of forty nearly always passes."""
    passed = []
    for seed in range(40):
        losses = np.random.default_rng(seed).normal(3, 20, (40, 100))
        judge = ByLabels(
            type("Labels", (list,), {"losses": losses.__getitem__, "seen": losses.copy})(range(100)), 1.2, 0
        )
        passed.append((max(map(judge.slack, range(40))) >= 0, losses.mean(1).min() <= 1.2))
    guarded, naive = np.mean(passed, axis=0)
    assert (guarded <= 0.1, naive > 0.9) == (True, True)


@pytest.fixture
def reranker(load, tmp_path):
    reranker = load(store=tmp_path / "store")
    reranker.index(TEXTS)
    return reranker


@pytest.mark.parametrize("keeps", [True, False])
def test_a_store_without_visual_tokens_is_spared_the_order_that_reads_them(load, tmp_path, monkeypatch, keeps):
    grounds = []
    monkeypatch.setattr(Stages, "run", lambda self: grounds.append(self._ground))
    reranker = load(store=tmp_path, keep_visual_tokens=keeps)
    reranker.index({str(seed): noise(64, 64, seed) for seed in range(2)})
    with pytest.raises(CalibrationError):
        reranker.calibrate(list("abcd"))
    assert grounds[0].order == ("query-first" if keeps else "document-first")


def test_labels_ask_for_as_much_as_exact_achieves_on_them(load):
    (reranker := load(order="document-first")).index(TEXTS)
    ranked = {id_: reranker.rank(query, ids=IDS) for id_, query in QUERIES.items()}
    calibrate = partial(reranker.calibrate, QUERIES, run=RUN, **PLAIN)
    poor = calibrate(qrels={query: {results[-1].id: 1} for query, results in ranked.items()})
    assert (poor.readout.setting.depth, poor.max_loss, poor.target) == (1, 1.2, None)
    assert (poor.chosen.agreement < 0.9, poor.chosen.loss <= 0) == (True, True)
    good = calibrate(qrels={query: {results[0].id: 1} for query, results in ranked.items()}, max_loss=10)
    assert good.readout.setting.depth > 1
    assert 0 <= good.chosen.loss < 10


def test_with_too_few_labels_agreement_decides_and_the_command_says_so(cli, qwen, reranker, tmp_path):
    (tmp_path / "queries.tsv").write_text("id\ttext\n" + "".join(f"{n}\t{QUERIES[str(n)]}\n" for n in range(12)))
    (tmp_path / "qrels").write_text("".join(f"{n} 0 t{n % 6} 1\n" for n in range(12)))
    flags = "--model", qwen, "--dtype", "float32", "--store", tmp_path / "store", "--qrels", tmp_path / "qrels"
    ran = cli("calibrate", tmp_path / "queries.tsv", *flags, "--first", 0, "--tail", "short", "--no-fast-int8")
    assert "Agreement decided, and not the labels: labels tell the candidates apart in 12 lists" in ran.out
    assert reranker.engine.readouts.find(None).agreement >= 0.9


def test_bytes_are_those_stored_and_a_budget_is_kept(reranker):
    calibrate = partial(reranker.calibrate, list(QUERIES.values())[:4], depth=2, first=1, tail="bare", components=16)
    size = calibrate().chosen.bytes
    route = reranker.engine.router.fast(reranker.engine.readouts.find(None))
    reranker.index(TEXTS)
    windows = [own.outline.split(999)[0] for own in reranker.engine.corpus.stored(IDS)]
    assert size == round(np.mean([entry.values.nbytes for entry in route.prefixes.find(windows)]))
    with pytest.raises(CalibrationError, match="fits max_bytes"):
        calibrate(max_bytes=size - 1)


def test_a_readout_follows_a_teachers_scores_on_their_scale(cli, qwen, reranker, tmp_path):
    scores = {
        id_: dict(zip(IDS, 100 - 5 * reranker.score(query, ids=IDS), strict=True)) for id_, query in QUERIES.items()
    }
    lines = (f"{query} Q0 {id_} 0 {score} tag\n" for query, own in scores.items() for id_, score in own.items())
    (file := tmp_path / "teacher.trec").write_text("".join(lines))
    calibration = reranker.calibrate(QUERIES, teacher=file, **PLAIN)
    assert (calibration.readout.teacher, calibration.readout.fusion_weight) == ("teacher.trec", None)
    fast = reranker.score(QUERIES["0"], ids=IDS, mode="fast")
    assert np.corrcoef(fast, list(scores["0"].values()))[0, 1] > 0.7
    assert fast.mean() == pytest.approx(np.mean(list(scores["0"].values())), rel=0.1)
    for query, mode in (("fare", "cascade"), (noise(64, 64), "fast")):
        with pytest.raises(SkimrankError, match=r"fitted to teacher\.trec.*allow_cascade"):
            reranker.rank(query, ids=IDS, mode=mode)

    (tmp_path / "queries.jsonl").write_text("".join(json.dumps({"_id": n, "text": QUERIES[n]}) + "\n" for n in "0123"))
    flags = "--model", qwen, "--dtype", "float32", "--store", tmp_path / "store", "--depth", 1, "--teacher", file
    assert "on the scale of teacher.trec" in cli("calibrate", tmp_path / "queries.jsonl", *flags, "--allow-cascade").out
    assert reranker.rank("fare", ids=IDS, mode="cascade", rescore=1)[0].mode == "exact"
    del scores["3"]["t2"]
    with pytest.raises(SkimrankError, match="no score for query '3' and document 't2'"):
        reranker.calibrate(QUERIES, run=RUN, teacher=scores)


def test_a_teacher_reads_each_windows_text_and_refuses_a_picture(load, reranker, monkeypatch):
    read = []
    teacher = SimpleNamespace(logits=lambda pairs: read.extend(pairs) or [len(text) for _, text in pairs], close=int)
    monkeypatch.setattr("skimrank_engine.workflows.calibration.calibrator.TeacherModel", lambda *_: teacher)
    queries = list(QUERIES.values())[:4]
    assert reranker.calibrate(queries, teacher="a/model", depth=1).readout.teacher == "a/model"
    assert sorted(read) == sorted((query, text) for query in queries for text in TEXTS.values())
    read.clear()
    reranker.index({"empty": "", "report": pdf(["", "", "", "owls"], (60, 60))})
    run = {query: dict.fromkeys(["t0", "empty", "report"], 1.0) for query in "0123"}
    reranker.calibrate(QUERIES, run=run, teacher="a/model", depth=1)
    assert {text.strip() for _, text in read} == {TEXTS["t0"], "", "owls"}
    reranker.index({"picture": noise(64, 64)})
    with pytest.raises(SkimrankError, match="'picture' has no text for the teacher"):
        reranker.calibrate(queries, teacher="a/model", depth=1)
