"""The load test's report, the soak, and a real model behind the server."""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from PIL import Image

from files import encoded, noise, pdf
from skimrank_bench.random_model import random_text
from skimrank_bench.speed.timing import release_memory
from skimrank_engine.documents.drawing import draw_text
from wire import base64_of


def test_the_load_test_reports_both_ways_at_each_concurrency(cli):
    flags = "--shape small --mode cascade --candidates 12 --words 8 --seconds 0 --rounds 2 --json"
    report = json.loads(cli("bench", "serve", *flags.split()).out)
    rows = {(row["through"], row["clients"]): row for row in report["rows"]}
    assert list(rows) == [(through, clients) for clients in (1, 8, 64) for through in ("python", "http")]
    assert all(row["requests"] == 2 * row["clients"] and row["p50_ms"] <= row["p99_ms"] for row in rows.values())
    assert report["share_of_offline"] == rows["http", 64]["pps"] / max(rows["python", n]["pps"] for n in (1, 8, 64))
    assert report["added_p50_ms"] == rows["http", 1]["p50_ms"] - rows["python", 1]["p50_ms"]


def varied_request(client, number):
    """Sends one whose documents no other has, and returns its status and the one expected."""
    chance = random.Random(number)
    image = encoded(noise(chance.randint(32, 320), chance.randint(32, 320), number), chance.choice(["PNG", "JPEG"]))
    query, text = random_text(chance.randint(1, 12), chance), random_text(chance.randint(1, 150), chance)
    documents = [text, {"image": base64_of(image)}]
    if number % 50 == 0:
        documents.append({"pdf": base64_of(pdf([f"page {number}", query], size=(chance.randint(100, 400), 200)))})
    if number % 10 == 1:
        client.put(path := f"/v1/documents/{number}", content=image).raise_for_status()
        reply = client.post("/v2/rerank", json={"query": query, "ids": [str(number)]})
        client.delete(path).raise_for_status()
        return reply.status_code, 200
    if number % 10 == 2:
        return client.post("/rerank", json={"query": query, "documents": [{"image": "AAAA"}]}).status_code, 400
    if number % 10 == 3:
        return client.post("/score", json={"queries": query, "documents": documents}).status_code, 200
    body = {"query": query, "documents": documents, "mode": chance.choice(["exact", "fast", "cascade"]), "rescore": 1}
    return client.post("/v1/rerank", json=body).status_code, 200


@pytest.mark.slow
def test_memory_levels_off_and_every_request_is_answered(serve, load, texts, metric):
    reranker, cache = load(host_cache_bytes=100_000_000, max_pixels=65_536), 100_000_000
    reranker.index({str(-n): text for n, text in enumerate(texts, 1)})
    reranker.calibrate(max_queries=8, order="document-first", depth=2, keep=0.5)
    release_memory(reranker.engine.model.placement)  # or what earlier tests left is freed part-way, and skews the trend
    client, outcomes, resident = serve(reranker), Counter(), []

    def measured(number):
        return varied_request(client, number), psutil.Process().memory_info().rss

    with ThreadPoolExecutor(8) as threads:
        for first in range(0, 6_000, 500):
            statuses, sizes = zip(*threads.map(measured, range(first, first + 500)), strict=True)
            outcomes.update(statuses)
            resident.append(max(sizes))  # a single reading could fall just after the server gave memory back
    print("most resident MB in each 500 requests:", [size // 10**6 for size in resident])
    assert outcomes == {(200, 200): 5_400, (400, 400): 600}
    assert cache / 2 < metric(client, "cache_bytes", tier="host") <= cache
    assert metric(client, "pending_requests") == metric(client, "queued_jobs") == 0
    assert max(resident[6:]) - resident[5] < 0.03 * resident[5]


@pytest.mark.slow
def test_a_real_model_finds_the_match_in_text_images_and_both(serve, load):
    reranker = load("HuggingFaceTB/SmolVLM-256M-Instruct", dtype=None)
    client, texts = serve(reranker), ["Owls hunt at night.", "The ferry costs 4 euros."]
    pages = [Image.new("RGB", (512, 512), "white") for _ in texts]
    for page, text in zip(pages, texts, strict=True):
        page.paste(draw_text(text, (512, 64), reranker.engine.model.profile.page), (0, 100))
    images = [{"image": base64_of(encoded(page))} for page in pages]
    for documents in (texts, images, [texts[0], images[1]], [images[0], texts[1]]):
        for query, match in (("When do owls hunt?", 0), ("How much does the ferry cost?", 1)):
            best, other = client.post("/v1/rerank", json={"query": query, "documents": documents}).json()["results"]
            assert (best["index"], best["relevance_score"] > other["relevance_score"]) == (match, True)
