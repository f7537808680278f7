import json
import shutil

import ir_measures
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiny
from skimrank import Reranker, read_qrels, read_run
from skimrank_bench.datasets import Dataset
from skimrank_bench.quality.evaluation import evaluate, write_run
from skimrank_bench.quality.protocol import Protocol
from skimrank_engine.datasets.metrics import per_query
from skimrank_engine.settings import Settings

FAST = {"calibration_queries": 4, "calibration": {"order": "document-first", "depth": 2, "keep": 1.0}}


@pytest.fixture
def ranked(monkeypatch):
    """The queries that `Reranker.rank` is called with."""
    queries, rank = [], Reranker.rank

    def recorded(self, query, **options):
        queries.append(query)
        return rank(self, query, **options)

    monkeypatch.setattr(Reranker, "rank", recorded)
    return queries


@pytest.fixture
def run(qwen, collection, tmp_path):
    def run(settings=None, **protocol):
        chosen = Settings(**{"model": qwen, "dtype": "float32"} | (settings or {}))
        return evaluate(str(collection), Protocol(**{"queries": 2, "candidates": 3} | protocol), chosen, tmp_path)

    return run


def test_every_system_ranks_the_same_candidates_as_the_api_would(cli, load, qwen, collection, tmp_path):
    ran = cli(
        *("eval", collection, "--model", qwen, "--dtype", "float32", "--output", tmp_path, "--candidates", 4),
        *("--mode", "exact", "--mode", "fast", "--mode", "cascade", "--rescore", 2, "--fusion-weight", 0.4),
        *("--calibrate", 4, "--fast-order", "document-first", "--depth", 2, "--queries", 4),
    )
    assert ran.status == 0, ran.err
    folder, dataset = tmp_path / "made-up", Dataset(str(collection))
    first, *standings = json.loads((folder / "results.json").read_text())["standings"]
    bm25, texts = read_run(first["run_file"]), {item.id: item.text for item in dataset}
    reranker = load(readout=next(folder.glob("readout-*")))
    assert len(standings) == 6
    for standing in standings:
        (mode, _, fused), own = standing["system"].partition(" + "), read_run(standing["run_file"])
        for query, scores in bm25.items():
            ids, fusion = list(scores), {"retriever_scores": list(scores.values()), "fusion_weight": 0.4}
            options = {"mode": mode, "rescore": 2} | (fusion if fused else {})
            results = reranker.rank(dataset.queries[query], [texts[id_] for id_ in ids], **options)
            assert list(own[query]) == [ids[result.index] for result in results]
        mean = sum(per_query(own, read_qrels(collection / "qrels/test.tsv")).values()) / 4
        assert standing["value"]["mean"] == pytest.approx(mean)
        assert standing["over_first_stage"]["mean"] == pytest.approx(mean - first["value"]["mean"])
        assert standing["system"] in ran.out
    assert (folder / "quality.png").exists()


def test_every_measure_that_is_named_is_reported(cli, qwen, collection, tmp_path):
    def evaluated(*measures):
        flags = [flag for measure in measures for flag in ("--measure", measure)]
        ran = cli("eval", collection, "--model", qwen, "--output", tmp_path, "--candidates", 3, "--queries", 3, *flags)
        assert all(measure in ran.out for measure in measures)
        return json.loads((tmp_path / "made-up" / "results.json").read_text())

    both = evaluated("RR@10", "P@2")
    assert (tmp_path / "made-up" / "quality-P_2.png").exists()
    assert both["standings"] == evaluated("RR@10")["standings"]
    assert both["other_measures"] == {"P@2": evaluated("P@2")["standings"]}


def test_only_candidates_are_encoded(run, load, tmp_path):
    bm25 = read_run(run({"text_as": "pixels"}).standings[0].run_file)
    candidates = {id_ for scores in bm25.values() for id_ in scores}
    assert len(list(load(store=tmp_path / "store").ids())) == len(candidates) <= 6


def test_it_resumes_where_it_was_interrupted(run, ranked, monkeypatch):
    rank = Reranker.rank

    def interrupted(self, query, **options):
        if len(ranked) == 2:
            raise KeyboardInterrupt
        return rank(self, query, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Reranker, "rank", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(queries=5)
    resumed = run(queries=5)
    assert len(ranked) == len(set(ranked)) == 5
    assert run(queries=5) == resumed
    assert len(ranked) == 5


@pytest.mark.parametrize(
    "change",
    [
        {"settings": {"text_as": "pixels"}},
        {"settings": {"max_length": 150}},
        {"instruction": "Find."},
        {"candidates": 2},
    ],
)
def test_other_settings_are_scored_afresh(run, ranked, change):
    run()
    run(**change)
    assert len(ranked) == 4


def test_other_weights_documents_and_readouts_are_scored_afresh(run, ranked, qwen, collection, tmp_path):
    settings = {"model": shutil.copytree(qwen, tmp_path / "model")}
    run(settings, queries=1)
    tiny.save_model(settings["model"], tiny.config("qwen"), seed=1)
    run(settings, queries=1)
    corpus = collection / "corpus.jsonl"
    corpus.write_text(corpus.read_text().replace('"title": ""', '"title": "the"'))  # a stop word, so BM25 is unmoved
    run(settings, queries=1)
    assert len(ranked) == 3
    for depth in (2, 3, 2):
        run(queries=1, modes=["fast"], **FAST | {"calibration": FAST["calibration"] | {"depth": depth}})
    assert len(ranked) == 5


def test_a_users_store_loses_nothing(run, load, tmp_path):
    reranker = load(store=tmp_path / "mine")
    reranker.index({"d0": "barn owls", "d1": "the ferry"})
    reranker.calibrate(["owls", "ferry", "barn", "boat"], order="document-first", depth=3)
    before = reranker.score("owls", ids=["d0", "d1"], mode="fast")
    run({"store": tmp_path / "mine"}, modes=["fast"], **FAST)
    assert (reranker.score("owls", ids=["d0", "d1"], mode="fast") == before).all()


def test_a_varied_setting_is_a_system_of_its_own(run):
    _, tokens, pixels = run(vary=[("text_as", "pixels")]).standings
    varied = read_run(pixels.run_file)
    assert pixels.system == "exact text_as=pixels"
    assert pixels.over_baseline.mean == pytest.approx(pixels.value.mean - tokens.value.mean)
    assert read_run(tokens.run_file) != varied == read_run(run({"text_as": "pixels"}).standings[1].run_file)


def test_the_long_preset_crosses_its_lengths_with_what_is_varied():
    variants = Protocol("long", vary=[("font-size", 10)]).variants(Settings())
    tested = [(settings.max_length, settings.font_size) for settings in variants.values()]
    assert tested == [(length, size) for length in (2048, 4096, 8192) for size in (None, 10)]


def test_a_cross_encoder_is_scored_by_its_logits(run, bert, collection):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(bert)
    tokenizer = AutoTokenizer.from_pretrained(bert)
    dataset = Dataset(str(collection))
    scores = read_run(run(modes=[], cross_encoders=[bert]).standings[1].run_file)["q0"]
    with torch.no_grad():
        for id_, item in dataset.items(scores).items():
            expected = model(**tokenizer(dataset.queries["q0"], item.text, return_tensors="pt")).logits.item()
            assert scores[id_] == pytest.approx(expected, abs=1e-4)


@given(scores=st.lists(st.sampled_from([-1.0, 0.0, 1e-50, 0.5, 0.5 + 1e-12]), min_size=1, max_size=6), data=st.data())
def test_trec_eval_reads_a_written_run_as_it_was_ranked(tmp_path_factory, scores, data):
    run = {"q": dict(zip(data.draw(st.permutations("abcdef")), scores, strict=False))}
    qrels, path = {"q": {"a": 1, "b": 2, "c": 3}}, tmp_path_factory.getbasetemp() / "ties.trec"
    write_run(run, path)
    (metric,) = ir_measures.iter_calc([ir_measures.nDCG @ 10], qrels, ir_measures.read_trec_run(str(path)))
    assert metric.value == pytest.approx(per_query(run, qrels)["q"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--mode", "quick"], "mode must be one of"),
        (["--mode", "fast"], "need a readout"),
        (["--vary", "colour=red"], "cannot vary colour=red"),
        (["--vary", "font_size=big"], "cannot vary font_size=big"),
        (["--measure", "nonsense"], "measure 'nonsense'"),
        (["--calibrate", 10], "no query is left to test"),
        (["--depth", 3], "add --calibrate"),
    ],
)
def test_bad_options_are_named(cli, qwen, collection, tmp_path, arguments, message):
    ran = cli("eval", collection, "--model", qwen, "--output", tmp_path, *arguments)
    assert ran.status == 1
    assert message in ran.err
