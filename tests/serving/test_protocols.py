"""Each protocol's requests and replies, against the Python API."""

import json

import pytest

from files import encoded, noise, pdf
from wire import base64_of

QUERY = "ferry fare?"
ROUTES = ["/v1/rerank", "/v2/rerank", "/rerank"]


def post(client, route="/v2/rerank", **body):
    return client.post(route, json={"query": QUERY} | body)


def ranking(reply):
    return [(row["index"], row["relevance_score"]) for row in reply.raise_for_status().json()["results"]]


def expected(reranker, *documents, **options):
    return [(result.index, result.score) for result in reranker.rank(QUERY, *documents, **options)]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("count", [0, 1, 2, 6])
def test_every_route_gives_the_apis_ranking_as_a_list(client, reranker, texts, route, count):
    reply = post(client, route, documents=texts[:count], model="rerank-v3.5", priority=1, unheard_of=True)
    assert ranking(reply) == expected(reranker, texts[:count])
    body = reply.json()
    assert all(row["document"] == {"text": texts[row["index"]]} for row in body["results"])
    assert body["model"] == reranker.engine.settings.model.name
    assert body["usage"]["total_tokens"] == sum(result.tokens for result in reranker.rank(QUERY, texts[:count]))
    tei = post(client, "/rerank", texts=texts[:count]).json()
    assert [(row["index"], row["score"]) for row in tei] == ranking(reply)


def test_the_command_line_agrees(client, cli, qwen, texts, tmp_path):
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.txt").write_text(text)
    rows = json.loads(cli("rank", QUERY, tmp_path, "--model", qwen, "--dtype", "float32", "--json").out)
    assert [(row["index"], row["score"]) for row in rows] == ranking(post(client, documents=texts))


@pytest.mark.parametrize(("top_n", "count"), [(None, 6), (0, 6), (2, 2), (10**30, 6)])
def test_top_n(client, reranker, texts, top_n, count):
    assert ranking(post(client, documents=texts, top_n=top_n)) == expected(reranker, texts)[:count]


def test_empty_and_repeated_documents_each_get_a_result(client, reranker):
    documents = ["", " \n", "Oslo is in Norway.", "Oslo is in Norway.", "<|image_pad|> and <|im_end|>"]
    assert ranking(post(client, documents=documents)) == expected(reranker, documents)


def test_coheres_maps_keep_their_fields_and_rank_by_the_named_ones(client, reranker):
    documents = [{"text": "bal", "title": "Ferries", "year": 2020}, {"text": "den", "title": "Owls", "image": "a.png"}]
    reply = post(client, documents=documents, rank_fields=["title", "text"])
    assert ranking(reply) == expected(reranker, ["title: Ferries\ntext: bal", "title: Owls\ntext: den"])
    assert documents[0] in [row["document"] for row in reply.json()["results"]]
    assert ranking(post(client, documents=documents, rank_fields=["title"])) == expected(reranker, ["Ferries", "Owls"])
    assert "document" not in post(client, documents=["bal"], return_documents=False).json()["results"][0]


def test_images_and_pdfs_in_every_spelling_are_one_result_each_and_never_echoed(client, reranker):
    image, deck = encoded(noise(64, 64)), pdf(["one", "two", "three"], size=(200, 20))
    url = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64_of(image)}"}}
    documents = [
        {"content": [{"type": "text", "text": "A caption."}, url]},
        {"pdf": base64_of(deck)},
        "plain",
        {"image": base64_of(image)[:76] + "\n" + base64_of(image)[76:]},
        {"content": [{"type": "file", "file": {"file_data": f"data:application/pdf;base64,{base64_of(deck)}"}}]},
    ]
    reply = post(client, documents=documents, return_parts=True)
    want = reranker.rank(QUERY, [["A caption.", image], deck, "plain", image, deck])
    assert ranking(reply) == [(result.index, result.score) for result in want]
    rows = sorted(reply.json()["results"], key=lambda row: row["index"])
    assert [row["document"] for row in rows] == [{"text": text} for text in ("A caption.", "", "plain", "", "")]
    assert [part["page"] for part in rows[1]["parts"]] == [1, 2, 3]
    assert rows[1]["page"] == max(rows[1]["parts"], key=lambda part: part["logit"])["page"]
    assert len({row["logit"] for row in rows}) == 4


@pytest.mark.parametrize("mode", ["exact", "fast", "cascade"])
def test_ids_modes_and_fusion(client, reranker, mode):
    options = {"ids": ["t3", "t0", "t5", "t1"], "mode": mode, "rescore": 2}
    assert ranking(post(client, **options)) == expected(reranker, **options)
    options |= {"retriever_scores": [4, 1, 3, 2], "lower_is_better": True, "fusion_weight": 0.3}
    reply = post(client, documents=[], **options)
    assert ranking(reply) == expected(reranker, **options)
    assert all(row["id"] == options["ids"][row["index"]] for row in reply.json()["results"])
    raw = [score for _, score in ranking(post(client, raw_scores=True, **options))]
    assert raw == sorted(raw, reverse=True)


def test_a_fast_server_loads_no_layer_past_its_exit_until_asked(serve, load, reranker, texts):
    fresh = load(store=reranker.engine.settings.store)
    client, layers = serve(fresh, mode="fast"), fresh.engine.model.decoder.layers
    client.put("/v1/documents/new", json="bal den").raise_for_status()
    assert ranking(post(client, documents=[*texts, "new"])) == expected(reranker, [*texts, "new"], mode="fast")
    assert len(layers) == 2
    assert ranking(post(client, documents=texts, mode="exact")) == expected(reranker, texts)
    assert len(layers) == 5


def test_instructions(client, serve, reranker, load, texts):
    want = expected(reranker, texts, instruction="Find fares.")
    assert want != expected(reranker, texts)
    assert ranking(post(client, documents=texts, instruction="Find fares.")) == want
    assert ranking(post(client, documents=texts, chat_template_kwargs={"instruction": "Find fares."})) == want
    assert ranking(post(serve(instruction="Find fares."), documents=texts)) == want


def test_cuts_are_reported_or_refused(client, reranker):
    documents = ["bal", "den " * 200]
    reply = post(client, documents=documents, max_tokens_per_doc=32)
    assert ranking(reply) == expected(reranker, documents, max_document_tokens=32)
    assert {row["index"]: row["truncated"] for row in reply.json()["results"]} == {0: False, 1: True}
    assert reply.json()["meta"] == {"warnings": ["truncated 1 of 2 documents"]}
    assert "meta" not in post(client, documents=documents, max_tokens_per_doc=0, truncation_side="left").json()
    assert post(client, documents=documents[1:], truncate_prompt_tokens=150).json()["usage"]["total_tokens"] == 150
    for refusal in ({"truncate": False}, {"truncation_direction": "Left"}):
        assert (
            "document 1 is too long" in post(client, texts=documents, max_tokens_per_doc=32, **refusal).json()["error"]
        )
    cut = post(client, query=" bal" * 20_000, documents=documents, max_tokens_per_query=3)
    assert ranking(cut) == ranking(post(client, query=" bal" * 3, documents=documents))
    assert cut.json()["meta"] == {"warnings": ["truncated the query to 3 tokens"]}


def test_tei(client, reranker, texts):
    rows = post(client, "/rerank", texts=texts, raw_scores=True, return_text=True, truncate=False, top_n=3).json()
    want = [(result.logit, texts[result.index]) for result in reranker.rank(QUERY, texts, top_k=3)]
    assert [(row["score"], row["text"]) for row in rows] == want
    assert "text" not in post(client, "/rerank", texts=texts).json()[0]
    for wrong in ({"documents": texts}, {"query": None}, {"query": " "}, {"texts": ["x"] * 1001}):
        reply = post(client, "/rerank", **{"texts": texts} | wrong)
        assert (reply.status_code, reply.json()["error_type"], type(reply.json()["error"])) == (422, "Validation", str)
    info = client.get("/info").json()
    assert "reranker" in info["model_type"]
    assert (info["max_input_length"], info["max_client_batch_size"]) == (8192, 1000)


@pytest.mark.parametrize("route", ["/score", "/v1/score"])
@pytest.mark.parametrize("names", ["text_1 text_2", "queries documents", "queries items", "data_1 data_2"])
def test_vllms_score(client, reranker, texts, route, names):
    def scores(*lists, **options):
        data = client.post(route, json=dict(zip(names.split(), lists, strict=True)) | options).json()["data"]
        assert [(row["index"], row["object"]) for row in data] == [(n, "score") for n in range(len(data))]
        return [row["score"] for row in data]

    assert scores(QUERY, texts[0]) == [reranker.rank(QUERY, texts[:1])[0].score]
    assert scores([QUERY], texts) == [score for _, score in sorted(expected(reranker, texts))]
    queries = ["bal", "bal", {"content": [{"type": "text", "text": "den"}]}]
    want = [*reranker.score("bal", texts[:2]), *reranker.score("den", texts[2:3])]
    assert scores(queries, texts[:3], use_activation=False) == want
    assert scores(QUERY, []) == []


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({}, 400, "give one of"),
        ({"documents": ["a"], "ids": ["t0"]}, 400, "give one of"),
        ({"ids": ["t0", "absent"]}, 404, "'absent'"),
        ({"documents": ["a", 7]}, 400, "documents.1"),
        ({"documents": ["a"], "top_n": -1}, 400, "top_n"),
        ({"documents": ["a"], "mode": "quick"}, 400, "mode"),
        ({"documents": ["a"], "query": " bal" * 20_000}, 400, "8,192 tokens"),
        ({"documents": ["a"], "query": {"image": "?"}}, 400, "the query: an image"),
        ({"documents": ["a"], "retriever_scores": [1, 2]}, 400, "retriever_scores"),
        ({"documents": ["a"], "truncate_prompt_tokens": 5}, 400, "no room"),
        ({"documents": ["a"], "mode": "fast", "instruction": "Another."}, 400, "instruction"),
        ({"documents": ["a", {"title": "b"}]}, 400, "document 1: it has no text"),
        ({"documents": [{"text": "a"}], "rank_fields": ["title"]}, 400, "document 0: it has none"),
        ({"documents": [{"content": [{"type": "video_url"}]}]}, 400, "documents.0.content.0.type"),
        ({"documents": [{"content": [{"type": "text", "text": ""}] * 257}]}, 400, "at most 256"),
        ({"documents": [{"content": [{"type": "image_url"}]}]}, 400, "document 0: a part"),
        ({"documents": ["a", {"image": base64_of(encoded(noise(99, 99), "JPEG")[:900])}]}, 400, "document 1: unread"),
    ],
)
def test_errors_name_the_cause_in_every_clients_field(client, body, status, message):
    reply = post(client, **body)
    error = reply.json()
    assert (reply.status_code, error["error"]["code"]) == (status, status)
    assert message in error["message"]
    assert error["message"] == error["detail"] == error["error"]["message"]


def test_scores_errors(client):
    assert "one for each" in client.post("/score", json={"text_1": ["a", "b"], "text_2": ["c"]}).json()["message"]
    reply = client.post("/score", json={"text_1": ["a", "b"], "text_2": ["c", {"image": "AAAA"}]})
    assert reply.json()["message"].startswith("counting from pair 1, document 0")
