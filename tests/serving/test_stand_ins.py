"""What sentence-transformers' and MTEB's users pass."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tiny
from files import encoded, noise, pdf
from skimrank import Client, SkimrankError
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


def test_an_image_is_a_query_through_every_door(client, reranker, texts):
    from skimrank.integrations.mteb import MtebReranker

    image = noise(64, 64)
    data = base64_of(encoded(image))
    for text in ("", "in blue"):
        logits = reranker.score([image, text], texts[:2])
        want = pytest.approx(torch.tensor(logits).sigmoid().tolist(), abs=1e-5)
        part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
        for query in ({"image": data, "text": text or None}, {"content": [part, {"type": "text", "text": text}]}):
            rows = client.post("/v1/rerank", json={"query": query, "documents": texts[:2]}).json()["results"]
            assert [row["relevance_score"] for row in sorted(rows, key=lambda row: row["index"])] == want
            rows = client.post("/score", json={"queries": query, "documents": texts[:2]}).json()["data"]
            assert [row["score"] for row in rows] == want
        with Client(str(client.base_url)) as remote:
            assert remote.score([image, text], texts[:2]) == pytest.approx(logits, abs=1e-4)
        pairs = [({"image": image, "text": text}, document) for document in texts[:2]]
        assert CrossEncoder(reranker).predict(pairs).tolist() == want
        queries = [{"image": [image, image.copy()], "text": [text, text]}]
        assert MtebReranker(reranker).predict(queries, [{"text": texts[:2]}]).tolist() == want
    assert logits.tolist() != reranker.score("in blue", texts[:2]).tolist()


def test_an_image_querys_text_is_cut_and_its_pair_is_measured(client):
    query = {"image": base64_of(encoded(noise(64, 64))), "text": " bal" * 50}
    body = {"query": query, "documents": [" den" * 500], "max_tokens_per_query": 4, "truncate_prompt_tokens": 200}
    reply = client.post("/rerank", json=body).json()
    assert (reply["usage"]["total_tokens"], len(reply["meta"]["warnings"])) == (200, 2)


def test_a_text_only_model_is_served(serve, load, tmp_path):
    from skimrank.integrations.mteb import MtebReranker

    reranker = load(tiny.save_model(tmp_path, tiny.text_config("qwen3")))
    client = serve(reranker)
    client.put("/v1/documents/deck", content=pdf(["owls hunt", "ferry fare"])).raise_for_status()
    (row,) = client.post("/v2/rerank", json={"query": QUERY, "ids": [{"id": "deck", "page": 2}]}).json()["results"]
    assert row["logit"] == pytest.approx(reranker.score(QUERY, ["ferry fare"])[0], abs=1e-4)
    assert client.post("/v1/search", json={"query": QUERY}).json()["results"][0]["page"] == 2
    assert client.get("/v1/pages/deck?page=2&format=png").status_code == 200
    image = {"image": base64_of(encoded(noise(64, 64)))}
    for body in ({"query": QUERY, "documents": [image]}, {"query": image, "documents": ["bal"]}):
        reply = client.post("/v1/rerank", json=body)
        assert (reply.status_code, "text" in reply.json()["message"]) == (400, True)
    assert all(client.get(path).status_code == 200 for path in ("/info", "/metrics", "/v1/models"))
    assert MtebReranker(reranker).mteb_model_meta.modalities == ["text"]
