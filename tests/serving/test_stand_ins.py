"""What sentence-transformers' and MTEB's users pass."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from files import encoded, noise
from skimrank import SkimrankError
from skimrank.integrations.cross_encoder import CrossEncoder
from wire import base64_of

QUERY = "ferry fare?"


def test_the_cross_encoder_takes_documents_by_modality(reranker, tmp_path):
    model = CrossEncoder(reranker, activation_fn=torch.nn.Identity())
    image = noise(64, 64)
    (path := tmp_path / "page.png").write_bytes(encoded(image))
    want = pytest.approx(reranker.score(QUERY, [[image, "caption"]])[0], abs=1e-4)
    for given in (image, path, str(path), np.asarray(image), f"data:image/png;base64,{base64_of(encoded(image))}"):
        assert model.predict(({"text": QUERY}, {"text": "caption", "image": given})) == want
    (row,) = model.rank(QUERY, [document := {"text": "caption", "image": [image]}], return_documents=True)
    assert (row["score"], row["text"]) == (want, document)
    for bad, message in (({"image": "http://127.0.0.1/a.png"}, "URL"), ({"audio": b""}, "audio"), ({}, "neither")):
        with pytest.raises(SkimrankError, match=f"document 0.*{message}"):
            model.rank(QUERY, [bad])


def test_the_cross_encoder_takes_the_usual_constructor_arguments(qwen, load, texts, tmp_path):
    model = CrossEncoder(
        model_name=str(qwen),
        num_labels=1,
        device="cpu",
        backend="torch",
        trust_remote_code=True,
        local_files_only=True,
        cache_folder=tmp_path,
        token=None,
        default_activation_function=torch.nn.Identity(),
        model_kwargs={"torch_dtype": torch.float32, "attn_implementation": "sdpa"},
        tokenizer_kwargs={"model_max_length": 128, "padding_side": "left"},
        prompts={"fares": "Find fares.", "owls": "Find owls."},
        default_prompt_name="fares",
    )
    same = load(max_length=128, device="cpu")
    with model.reranker:
        for name, instruction in ((None, "Find fares."), ("owls", "Find owls.")):
            want = same.score(QUERY, [texts[0] * 40], instruction=instruction)[0]
            assert model.predict((QUERY, texts[0] * 40), prompt_name=name) == pytest.approx(want, abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_labels": 3}, "num_labels"),
        ({"config_kwargs": {"num_labels": 2}}, "num_labels"),
        ({"backend": "onnx"}, "backend"),
        ({"model_kwargs": {"load_in_4bit": True}}, "load_in_4bit"),
        ({"default_prompt_name": "absent"}, "absent"),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused(qwen, arguments, message):
    with pytest.raises(SkimrankError, match=message):
        CrossEncoder(qwen, **arguments)


def test_a_cache_folder_is_where_the_model_is_found(qwen, reranker, tmp_path):
    repository = tmp_path / "models--some--model"
    for name in ("refs", "snapshots"):
        (repository / name).mkdir(parents=True)
    (repository / "refs/main").write_text("a" * 40)
    (repository / "snapshots" / ("a" * 40)).symlink_to(qwen)
    model = CrossEncoder("some/model", cache_folder=tmp_path, local_files_only=True, dtype="float32")
    with model.reranker:
        assert model.predict((QUERY, "bal")) == pytest.approx(CrossEncoder(reranker).predict((QUERY, "bal")))


@pytest.mark.parametrize("prompt", ["Find fares", " Fares? ", {"document": "D", "query": "Q"}, {"document": "D"}])
def test_mteb_gets_the_prompt_that_its_own_wrapper_gives(reranker, prompt):
    from mteb.models.model_implementations.qwen3_vl_reranker import Qwen3VLRerankerWrapper as Theirs

    from skimrank.integrations.mteb import MtebReranker

    task = SimpleNamespace(prompt=prompt)

    def score(**options):
        return MtebReranker(reranker, **options).predict([{"text": [QUERY]}], [{"text": ["bal"]}], task_metadata=task)

    def wanted(**options):
        return [reranker.rank(QUERY, ["bal"], **options)[0].score]

    assert score() == wanted(instruction=Theirs.get_task_instruction(Theirs, task))
    assert score(instruction="Mine.") == wanted(instruction="Mine.")
    assert score(use_instructions=False) == wanted()
    assert score(mode="fast") == wanted(mode="fast")
