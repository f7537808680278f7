"""Documents by id, and the cache of inline ones."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from files import encoded, noise, pdf
from wire import base64_of

IMAGE, DECK = encoded(noise(64, 64)), pdf(["one", "two"], size=(200, 20))


def logits(client, **body):
    rows = client.post("/v2/rerank", json={"query": "fare?"} | body).raise_for_status().json()["results"]
    return [row["logit"] for row in sorted(rows, key=lambda row: row["index"])]


@pytest.mark.parametrize(
    ("sent", "document"),
    [
        ({"json": "Grüße"}, "Grüße"),
        ({"json": {"text": "A caption.", "image": base64_of(IMAGE)}}, ["A caption.", IMAGE]),
        ({"content": "Grüße".encode(), "headers": {"Content-Type": "text/plain; charset=utf-8"}}, "Grüße"),
        ({"content": IMAGE, "headers": {"Content-Type": "image/png"}}, IMAGE),
        ({"content": DECK}, DECK),
    ],
    ids=["string", "fields", "text", "image", "pdf"],
)
def test_put_get_rank_delete(client, reranker, sent, document):
    id_ = "reports/2026 ü?#.pdf"
    path = f"/v1/documents/{quote(id_)}"
    assert client.put(path, json="to be replaced").json() == {"id": id_}
    assert client.put(path, **sent).json() == {"id": id_}
    client.put("/v1/documents/copy", json=client.get(path).json()).raise_for_status()
    assert logits(client, ids=[id_, "copy"]) == [reranker.score("fare?", [document])[0]] * 2
    assert client.delete(path).json() == {"id": id_}
    assert [client.get(path).status_code, client.delete(path).status_code] == [404, 404]
    assert id_ not in reranker.ids()


def test_a_refused_put_keeps_the_old_document(client):
    client.put("/v1/documents/kept", json="old").raise_for_status()
    latin = {"content": b"Gr\xfc\xdfe", "headers": {"Content-Type": "text/plain"}}
    for sent in ({"content": b"not an image"}, {"content": b""}, {"json": {}}, {"json": 7}, latin):
        assert client.put("/v1/documents/kept", **sent).status_code == 400
    assert client.delete("/v1/documents/kept%0A").status_code == 400
    assert client.put("/v1/documents/", json="no id").status_code == 400
    assert client.get("/v1/documents/kept").json()["content"] == [{"type": "text", "text": "old"}]


def test_many_at_once_stores_the_good_and_names_the_bad(client, reranker):
    stored = client.post("/v1/documents", json={"documents": {"a": "x", "b": "y"}}).json()
    assert (stored["ids"], stored["counts"]["added"]) == (["a", "b"], 2)
    reply = client.post("/v1/documents", json={"documents": {"good": "z", "bad": {"pdf": base64_of(DECK[:40])}}})
    assert (reply.status_code, list(reply.json()["failures"])) == (400, ["bad"])
    assert {"a", "b", "good", "bad"} & set(reranker.ids()) == {"a", "b", "good"}


def test_concurrent_puts_with_no_store(serve, load):
    reranker, images = load(), {str(n): encoded(noise(64, 64, n)) for n in range(12)}
    client = serve(reranker)
    with ThreadPoolExecutor(6) as threads:
        replies = threads.map(lambda id_: client.put(f"/v1/documents/{id_}", content=images[id_]), images)
    assert {reply.status_code for reply in replies} == {200}
    assert logits(client, ids=list(images)) == pytest.approx(load().score("fare?", list(images.values())), abs=1e-4)
    assert client.get("/info").json()["stored_documents"] == 12


def test_repeats_are_not_encoded_again_even_after_a_restart(serve, load, metric, tmp_path):
    documents = [{"image": base64_of(encoded(noise(64, 64, seed)))} for seed in range(3)]
    client = serve(load(store=tmp_path))
    first = logits(client, documents=documents)
    assert logits(client, documents=documents) == logits(client, documents=documents) == first
    assert metric(client, "stage_seconds_count", stage="encode") == 1
    assert (metric(client, "cache_misses_total"), metric(client, "cache_hits_total", tier="host")) == (3, 6)
    assert metric(client, "pairs_total", mode="exact") == 9
    assert metric(client, "requests_total", route="/v2/rerank", status="200") == 3
    restarted = serve(load(store=tmp_path))
    assert logits(restarted, documents=documents) == first
    assert (metric(restarted, "cache_misses_total"), metric(restarted, "cache_hits_total", tier="disk")) == (0, 3)
