"""Pages as candidates and as results, search, and the listing, on the wire."""

import io
import json

import pytest
from PIL import Image

from files import encoded, noise, pdf
from skimrank import Reranker
from wire import base64_of

QUERY = "ferry fare?"
DECK = pdf(["owls hunt", "ferry fare", "tea rooms"])
PICTURE = encoded(noise(64, 64))


@pytest.fixture(scope="module")
def reranker(qwen, tmp_path_factory):
    with Reranker(qwen, dtype="float32", max_pixels=16_384, store=tmp_path_factory.mktemp("store")) as reranker:
        reranker.index({"a/deck": DECK, "note": "The ferry costs 4 euros.", "photo": PICTURE})
        yield reranker


def rerank(client, **body):
    return client.post("/v2/rerank", json={"query": QUERY, **body})


def logits(reply):
    return [row["logit"] for row in sorted(reply.raise_for_status().json()["results"], key=lambda row: row["index"])]


def test_every_spelling_of_a_page_gives_its_part_of_the_whole(client, reranker):
    (whole,) = reranker.rank(QUERY, ids=["a/deck"])
    want = pytest.approx([whole.parts[2].logit, whole.parts[0].logit], abs=1e-4)
    stored = [{"id": "a/deck", "page": 3}, {"id": "a/deck", "page": 1}]
    inline = [{"pdf": base64_of(DECK), "page": 3}, {"same_as": 0, "page": 1}]
    assert logits(rerank(client, ids=stored)) == want
    assert logits(rerank(client, ids=["a/deck#page=3", "a/deck#page=1"])) == want
    assert logits(rerank(client, documents=stored)) == want
    assert logits(rerank(client, documents=inline)) == want
    scored = client.post("/score", json={"queries": QUERY, "documents": inline}).json()["data"]
    assert [row["logit"] for row in scored] == want


def test_a_page_beside_a_text_or_a_picture_is_the_clients_own_note(client):
    for document in ({"text": "bal"}, {"image": base64_of(PICTURE)}):
        reply = rerank(client, documents=[document | {"page": 7, "id": "mine"}])
        assert logits(reply) == logits(rerank(client, documents=[document]))
        assert reply.json()["results"][0]["document"]["page"] == 7


def test_a_page_of_a_tiff(client):
    noise(64, 64).save(file := io.BytesIO(), "TIFF", save_all=True, append_images=[noise(64, 64, 1)])
    reply = rerank(client, documents=[{"image": base64_of(file.getvalue()), "page": 2}], return_parts=True)
    assert [part["page"] for part in reply.json()["results"][0]["parts"]] == [2]


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"ids": [{"id": "a/deck", "page": 4}]}, 404, "no page 4"),
        ({"ids": [{"id": "a/deck", "page": 0}]}, 400, "page"),
        ({"ids": [{"id": "a/deck", "page": True}]}, 400, "page"),
        ({"ids": [{"id": "a/deck", "pages": [2]}]}, 400, "pages"),
        ({"documents": [{"id": "a/deck", "page": "iv"}]}, 400, "page"),
        ({"documents": [{"id": "a/deck"}, "bal"]}, 400, "`ids`"),
        ({"documents": [{"pdf": base64_of(DECK), "page": 4}]}, 400, "no page 4"),
        ({"documents": [{"pdf": base64_of(DECK), "page": "2"}]}, 400, "whole number"),
        ({"documents": [{"same_as": 0, "page": 1}]}, 400, "earlier document"),
    ],
)
def test_a_bad_page_is_named(client, body, status, message):
    reply = rerank(client, **body)
    assert (reply.status_code, message in reply.json()["message"]) == (status, True), reply.text


def test_a_pages_id_may_hold_no_lone_surrogate(client):
    for field in ("ids", "documents"):
        body = json.dumps({"query": QUERY, field: [{"id": "note\ud83d"}]})
        assert "surrogate" in client.post("/rerank", content=body, headers={"Content-Type": "application/json"}).text


def test_limits_count_only_the_pages_asked_for(serve, reranker):
    client = serve(reranker, max_pages=2)
    assert rerank(client, ids=["a/deck"]).status_code == 413
    assert rerank(client, ids=[{"id": "a/deck", "page": page} for page in (1, 3)]).status_code == 200
    assert rerank(client, documents=[{"pdf": base64_of(DECK), "page": 3}]).status_code == 200


def test_results_by_the_page_and_skipped_ids(client):
    ids = ["gone", "a/deck", {"id": "a/deck", "page": 9}, "note"]
    reply = rerank(client, ids=ids, per_page=True, skip_unknown=True).json()
    found = sorted((row["index"], row["id"], row.get("page")) for row in reply["results"])
    assert found == [(1, "a/deck", 1), (1, "a/deck", 2), (1, "a/deck", 3), (3, "note", None)]
    assert (reply["unknown"], reply["meta"]["warnings"]) == ([ids[0], ids[2]], ["skipped 2 unknown ids"])
    rows = rerank(client, documents=[{"pdf": base64_of(DECK), "text": "long"}], per_page=True).json()["results"]
    assert ["document" in row for row in rows] == [True, False, False, False]


def test_a_page_comes_back_in_each_format(client, reranker):
    want = reranker.page("a/deck", 2, size=300)
    path = "/v1/pages/a/deck?page=2&size=300"
    page = client.get(path).json()
    assert (page["page"], page["text"], (page["width"], page["height"])) == (2, want.text, want.image.size)
    assert Image.open(io.BytesIO(client.get(f"{path}&format=png").content)).tobytes() == want.image.tobytes()
    assert Image.open(io.BytesIO(client.get(f"{path}&format=jpeg").content)).format == "JPEG"
    assert client.get(f"{path}&format=text").text == want.text
    statuses = {"a/deck?page=4": 404, "gone": 404, "a/deck?size=4097": 413, "a/deck?size=0": 400, "a/deck?n=2": 400}
    assert {asked: client.get(f"/v1/pages/{asked}").status_code for asked in statuses} == statuses


def test_search_says_what_it_left_out_and_keeps_the_limits(client, serve, reranker):
    reply = client.post("/v1/search", json={"query": "ferry", "textless": 0}).json()
    assert {(row["id"], row.get("page")) for row in reply["results"]} == {("a/deck", 2), ("note", None)}
    assert (reply["left_out"], reply["meta"]["warnings"]) == (1, ["left out 1 pages that have no text"])
    small = serve(reranker, max_documents=2)
    assert small.post("/v1/search", json={"query": "ferry"}).status_code == 200
    assert small.post("/v1/search", json={"query": "ferry", "candidates": 3}).status_code == 413


def test_the_listing_comes_in_steps(client):
    first = client.get("/v1/documents?limit=2").json()
    assert first["documents"][0] == {"id": "a/deck", "pages": 3, "textless_pages": 0}
    last = client.get("/v1/documents", params={"limit": 1, "after": first["next"]}).json()
    assert last == {"documents": [{"id": "photo", "pages": 1, "textless_pages": 1}], "next": None}
    assert [row["id"] for row in client.get("/v1/documents?prefix=a/").json()["documents"]] == ["a/deck"]


def test_the_disk_has_gauges(serve, load, tmp_path, metric):
    client = serve(load(store=tmp_path, disk_cache_bytes=10**9))
    client.put("/v1/documents/photo", content=PICTURE)
    entries = sum(path.stat().st_size for path in tmp_path.rglob("*.safetensors"))
    assert metric(client, "disk_bytes", kind="indexed") == entries > 0
    assert metric(client, "disk_bytes", kind="catalogue") > len(PICTURE)
    assert metric(client, "disk_free_bytes") > 0
    assert metric(client, "disk_quota_bytes") == 10**9


def test_slides_and_web_pages_are_put_as_they_are(serve):
    from pptx import Presentation

    slides = Presentation()
    for title in ("owls hunt", "ferry fare"):
        slides.slides.add_slide(slides.slide_layouts[0]).shapes.title.text = title
    slides.save(file := io.BytesIO())
    client = serve()
    client.put("/v1/documents/slides", content=file.getvalue()).raise_for_status()
    client.put("/v1/documents/again", json=client.get("/v1/documents/slides").json()).raise_for_status()
    assert client.get("/v1/pages/again?page=2&format=text").text == "ferry fare"
    part = {"type": "file", "file": {"file_data": base64_of(file.getvalue())}}
    inline = logits(rerank(client, documents=[{"content": [part], "page": 2}]))
    assert inline == pytest.approx(logits(rerank(client, ids=["slides#page=2"])), abs=1e-4)
    web_page = '<meta charset="windows-1252"><style>p {color: red}</style><p>café'.encode("cp1252")
    client.put("/v1/documents/site", content=web_page, headers={"Content-Type": "text/html"}).raise_for_status()
    assert client.get("/v1/pages/site?format=text").text == "café"
