"""The decoder that is trained must see exactly what the engine's sees."""

import numpy as np
import pytest
import torch

import tiny
from files import noise, pdf
from published import Original
from reference import Reference
from skimrank_engine.workflows.training.lists import Example
from skimrank_engine.workflows.training.recipe import Recipe
from skimrank_engine.workflows.training.student import Student

QUERY = "ferry fare?"
DOCUMENTS = {
    "text": "The ferry costs 4 euros.",
    "longer": "The ferry costs 4 euros, and less in winter.",
    "images": [noise(64, 200, 1), noise(96, 32, 2), "A caption."],
    "pages": pdf(["Fares", "Timetable", "Harbours"], size=(100, 60)),
}
EXAMPLE = Example("q", QUERY, list(DOCUMENTS))


def disturbed(engine, **recipe):
    student = Student(engine, Recipe(rank=4, alpha=8, **recipe))
    for weight in student.weights:
        weight.detach().normal_(0, 0.05)
    return student


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen", {}),
        ("qwen", {"order": "document-first", "text_as": "tokens", "visual_tokens": "int8"}),
        ("qwen", {"prompt": "yes-no", "max_length": 110, "font_size": 30}),
        ("smol", {"order": "query-first"}),
        ("qwen2_5_vl", {}),
        ("glm4v", {}),
    ],
)
def test_scores_equal_the_engines_under_the_saved_adapter(request, tmp_path, load, family, settings):
    if family in ("qwen", "smol"):
        model = request.getfixturevalue(family)
    else:
        model = tiny.save_model(tmp_path / "model", tiny.library_config(family))
    base = load(model, store=tmp_path / "store", max_pixels=512**2 if family == "smol" else 128**2, **settings)
    base.index(DOCUMENTS)
    student = disturbed(base.engine, instruction="Find fares.")
    student.save(tmp_path / "adapter")

    unrecorded = {name: settings[name] for name in ("max_length", "visual_tokens") if name in settings}
    adapted = load(model, store=tmp_path / "store", adapter=tmp_path / "adapter", **unrecorded)
    want, before = (r.score(QUERY, ids=list(DOCUMENTS), instruction="Find fares.") for r in (adapted, base))
    assert np.abs(want - before).max() > 0.05
    np.testing.assert_allclose(student.scores(EXAMPLE), want, atol=1e-3, rtol=0)
    other = Example("p", "a much longer question than the other one?", ["images", "text"])
    np.testing.assert_allclose(student.logits([other, EXAMPLE])[1].tolist(), want, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["jina-reranker-m0", "qwen3-seq-cls", "llama-3"])
def test_other_heads_and_a_template_are_trained_as_they_score(tmp_path, load, name):
    original = Original(name, tmp_path)
    documents = {id_: DOCUMENTS[id_] for id_ in ("text", "longer")}
    base = load(original.folder, store=tmp_path / "store", **original.settings)
    base.index(documents)
    student = disturbed(base.engine)
    student.save(tmp_path / "adapter")
    want = load(tmp_path / "adapter").score(QUERY, list(documents.values()))  # it records its base and its template
    assert np.abs(want - base.score(QUERY, ids=list(documents))).max() > 0.01
    np.testing.assert_allclose(student.scores(Example("q", QUERY, list(documents))), want, atol=1e-3, rtol=0)


def test_gradients_equal_those_of_the_whole_model_in_transformers(tmp_path, load, qwen):
    reranker = load()
    reranker.index({"images": DOCUMENTS["images"]})
    student = disturbed(reranker.engine, gradient_checkpointing=True)
    student.save(tmp_path)
    got = torch.autograd.grad(student.logits([Example("q", QUERY, ["images"])])[0], student.weights)

    reference = Reference(qwen, tmp_path)
    weights = [weight.requires_grad_() for name, weight in reference.model.named_parameters() if "lora_" in name]
    logits = reference.model(**reference.inputs(QUERY, DOCUMENTS["images"])).logits[0, -1]
    want = torch.autograd.grad(logits[reference.ids("yes")] - logits[reference.ids("no")], weights)
    assert len(want) == 2 * 7 * 5, "two factors for each of seven projections in five decoder layers, and no more"
    torch.testing.assert_close(got, want, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_gradient_checkpointing_keeps_less_and_changes_nothing(load, dtype):
    reranker = load(dtype=dtype)
    reranker.index({"images": DOCUMENTS["images"]})

    def run(checkpointing):
        student, sizes = disturbed(reranker.engine, gradient_checkpointing=checkpointing), []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            (logit,) = student.logits([Example("q", QUERY, ["images"])])
        return sum(sizes), torch.autograd.grad(logit, student.weights)

    (kept, got), (all_kept, want) = run(True), run(False)
    assert kept < all_kept / 5
    torch.testing.assert_close(got, want)
