"""Whole runs on a tiny Qwen3-VL."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from files import noise, pdf
from reference import Reference
from skimrank import SkimrankError
from skimrank_engine.datasets.metrics import per_query
from skimrank_engine.documents.plan import draw_sheets
from skimrank_engine.workflows.training.student import Student
from skimrank_engine.workflows.training.teacher_model import TeacherModel


def weights(folder):
    return load_file(folder / "adapter_model.safetensors")


def test_the_loss_falls_and_the_adapter_scores_alike_everywhere(tmp_path, fit, load, qwen, toy, no_chart):
    rates = {"stage1_learning_rate": 5e-3, "stage2_learning_rate": 5e-3}
    report = fit(order="document-first", font_size=14, batch_size=8, stage1_epochs=8, stage2_epochs=10, **rates)
    for losses in report.losses.values():
        assert losses[-1] < 0.85 * losses[0]

    query, texts = toy.queries["q0"], list(toy.documents.values())[:3]
    reranker = load(adapter=tmp_path / "adapter")
    page, profile = reranker.engine.model.profile.page, reranker.engine.model.profile
    assert (profile.order, profile.text_as, page.font_size) == ("document-first", "pixels", 14)
    candidates = reranker.engine.corpus.inline(texts)
    pages = [draw_sheets(c.source, c.outline.layout.sections[0].sheets, page) for c in candidates]
    want = Reference(qwen, tmp_path / "adapter").scores(query, pages, document_first=True)
    np.testing.assert_allclose(reranker.score(query, texts), want, atol=1e-3, rtol=0)
    for other in (tmp_path / "adapter" / "stage-1", None):
        scores = load(adapter=other, order="document-first", text_as="pixels", font_size=14).score(query, texts)
        assert np.abs(scores - want).max() > 0.05


def test_the_report_is_what_the_engine_would_measure(tmp_path, fit, load, toy, no_chart):
    report = fit(eval_candidates=8, stage1_learning_rate=1e-2, stage2_learning_rate=1e-2)
    for name, adapter in (("before", None), ("stage 1", "adapter/stage-1"), ("stage 2", "adapter")):
        reranker = load(adapter=adapter and tmp_path / adapter, text_as="pixels", store=tmp_path / "store")
        ranked = {id_: reranker.rank(toy.queries[id_], ids=list(toy.documents)) for id_ in report.ndcg[name]}
        run = {id_: {result.id: result.logit for result in results} for id_, results in ranked.items()}
        assert report.ndcg[name] == per_query(run, toy.qrels)
    assert report.ndcg["before"] != report.ndcg["stage 2"]


def test_the_vision_tower_never_runs_in_the_loop(fit, monkeypatch, no_chart):
    def start(self, *arguments, init=Student.__init__):
        monkeypatch.setattr("skimrank_engine.models.model.Model.tower", None)
        init(self, *arguments)

    monkeypatch.setattr(Student, "__init__", start)
    assert list(fit(host_cache_bytes=0).losses) == ["stage 1", "stage 2"]


def test_the_seed_decides_the_result_and_accumulation_does_not(tmp_path, fit, no_chart):
    whole, accumulated, other = fit("whole"), fit("accumulated", micro_batch=3), fit("other", seed=1)
    for stage, losses in whole.losses.items():
        assert accumulated.losses[stage] == pytest.approx(losses, rel=1e-4)
        assert other.losses[stage] != pytest.approx(losses, rel=1e-4)
    torch.testing.assert_close(weights(tmp_path / "accumulated"), weights(tmp_path / "whole"), atol=1e-5, rtol=0)


def test_an_interrupted_run_resumes_to_the_same_adapter(tmp_path, fit, monkeypatch, no_chart):
    want, calls = fit("whole", save_every=1), []

    def logits(self, examples, real=Student.logits):
        calls.append(examples)
        if len(calls) in (2, 4, 6):  # within stage 1, between the stages, and within stage 2
            raise KeyboardInterrupt
        return real(self, examples)

    monkeypatch.setattr(Student, "logits", logits)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            fit(save_every=1)
    with pytest.raises(SkimrankError, match="unfinished run differs in order, temperature;"):
        fit(order="document-first", temperature=2)
    assert fit() == want
    assert len(calls) == 4 + 3, "only the interrupted steps run twice"
    torch.testing.assert_close(weights(tmp_path / "adapter"), weights(tmp_path / "whole"), atol=0, rtol=0)


def test_a_teacher_reads_each_pair_once_and_stands_in_for_labels(fit, toy, cross_encoder, monkeypatch, no_chart):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    asked = []

    def predict(self, pairs, real=TeacherModel.logits):
        asked.extend(zip(pairs, logits := real(self, pairs), strict=True))
        return logits

    monkeypatch.setattr(TeacherModel, "logits", predict)
    documents = toy.documents | {"d0": pdf([toy.documents["d0"]], size=(500, 50))}
    options = {"teacher": str(cross_encoder), "teacher_scores": None, "qrels": None, "max_pixels": 256**2}
    report = fit(documents=documents, **options)
    assert (report.labels, list(report.ndcg)) == ("teacher", ["BM25", "before", "stage 1"])
    assert fit("again", documents=documents, **options) == report
    assert len(asked) == 10 * 3

    pairs, logits = zip(*asked, strict=True)
    assert (toy.queries["q0"], toy.documents["d0"]) in pairs
    inputs = AutoTokenizer.from_pretrained(cross_encoder)(list(pairs), padding=True, return_tensors="pt")
    want = AutoModelForSequenceClassification.from_pretrained(cross_encoder)(**inputs).logits[:, 0].tolist()
    np.testing.assert_allclose(logits, want, atol=1e-4)


def test_images_need_a_run_and_scores(fit, toy, no_chart):
    images = {id_: noise(64, 64, seed) for seed, id_ in enumerate(toy.documents)}
    with pytest.raises(SkimrankError, match="'d0' has no text"):
        fit(documents=images)
    assert list(fit(documents=images, run=toy.teacher_scores, stage1_epochs=0).losses) == ["stage 2"]


def test_a_stored_document_is_never_replaced(tmp_path, fit, load):
    reranker = load(store=tmp_path / "store")
    reranker.index({"d0": "Something else."})
    want = reranker.score("what?", ids=["d0"])
    with pytest.raises(SkimrankError, match="the store holds other documents under the ids 'd0'"):
        fit()
    assert reranker.score("what?", ids=["d0"]) == want


def test_bad_input_is_refused_before_any_step(fit, toy, qwen, lora, monkeypatch):
    monkeypatch.setattr("skimrank_engine.workflows.training.trainer.Trainer", None)
    for changes, message in [
        ({"store": None}, "needs a store"),
        ({"adapter": lora}, "takes no adapter"),
        ({"dtype": "float16"}, "float16"),
        ({"qrels": None, "stage1_epochs": 0}, "stage 2 needs qrels"),
        ({"qrels": {id_: {"gone": 1} for id_ in toy.queries}}, "the corpus lacks: 'gone'"),
        ({"queries": toy.queries | {"q3": "long " * 9000}}, "query 'q3': the query is too long"),
        ({"teacher_scores": None, "teacher": str(qwen)}, "not a cross encoder"),
        ({"teacher_scores": None, "teacher": "./nowhere"}, "teacher: ./nowhere: no such folder"),
    ]:
        with pytest.raises(SkimrankError, match=message):
            fit(**changes)


def test_a_loss_that_is_not_finite_saves_no_adapter(tmp_path, fit, toy, no_chart):
    with pytest.raises(SkimrankError, match=r"stage 1, step 1: .* not finite"):
        fit(teacher_scores={id_: dict.fromkeys(toy.documents, 1e30) for id_ in toy.queries})
    assert not (tmp_path / "adapter" / "adapter_config.json").exists()


def test_the_command(tmp_path, cli, command):
    output = tmp_path / "adapter"
    ran = cli(*command, "--output", output)
    assert ran.status == 0, ran.err
    rows = [line.split("  ")[0] for line in ran.out.splitlines()[1:-1]]
    assert rows == ["BM25", "teacher", "before", "after stage 1", "after stage 2"]
    config = json.loads((output / "adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"]) == (64, 128)
    assert json.loads((output / "training.json").read_text())["queries"] == {"stage 1": 8, "stage 2": 8}
    assert Image.open(output / "training.png").width > 1000
    assert not (output / "checkpoint.pt").exists()
    assert "not empty" in cli(*command, "--output", output).err
