"""The key, what a web page could do, the limits, and the logs."""

import logging
import socket
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest
from PIL import Image

from files import encoded, noise, pdf
from skimrank import Limits
from skimrank.server.app import router
from skimrank_engine.runtime.native import Runner
from wire import base64_of

REQUEST = {"query": "fare?", "documents": ["bal"]}
JSON = {"Content-Type": "application/json"}


def test_a_key_covers_every_route_but_the_probes(serve):
    client = serve(api_key="sécret")
    routes = [(method, route.path_format) for route in router.routes for method in route.methods]
    for method, path in [*routes, ("GET", "/openapi.json"), ("GET", "/absent"), ("GET", "/health/")]:
        for header in (b"", b"Bearer", b"Bearer wrong", "Basic sécret".encode(), "Bearer sécre".encode()):
            reply = client.request(method, path, headers={"Authorization": header})
            assert reply.status_code == (200 if path in ("/health", "/live") else 401), (method, path)
    allowed = {"Authorization": "bearer sécret".encode(), "Host": "rerank.example"}
    assert client.post("/rerank", json=REQUEST, headers=allowed).status_code == 200


def test_with_no_key_a_web_page_can_do_nothing(client, serve):
    for host in ("localhost:8000", "[::1]:8000", "127.0.0.1", "host.docker.internal:8000"):
        assert client.get("/v1/documents/t0", headers={"Host": host}).status_code == 200
    for host in ("page.example:8000", "localhost.page.example", "127.0.0.1.page.example"):
        assert client.get("/v1/documents/t0", headers={"Host": host}).status_code == 403
    assert serve(allowed_hosts=["Proxy.example"]).get("/info", headers={"Host": "proxy.example:1"}).status_code == 200
    for headers in ({}, {"Content-Type": "text/plain"}, {"Content-Type": "text/plain; application/json"}):
        assert client.post("/v1/documents", content=b'{"documents": {"a": "b"}}', headers=headers).status_code == 415
    asking = {"Origin": "https://page.example", "Access-Control-Request-Method": "DELETE"}
    assert "access-control-allow-origin" not in client.options("/v1/documents/t0", headers=asking).headers


def test_no_url_is_fetched_and_no_path_is_read(client, reranker, tmp_path):
    (path := tmp_path / "page.png").write_bytes(encoded(noise(64, 64)))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for place in (f"http://127.0.0.1:{listener.getsockname()[1]}/page.png", str(path), path.as_uri()):
            part = {"type": "image_url", "image_url": {"url": place}}
            for document in ({"image": place}, {"pdf": place}, {"content": [part]}):
                reply = client.post("/rerank", json=REQUEST | {"documents": [document]})
                assert (reply.status_code, "no URL or path" in reply.text) == (400, True)
            (row,) = client.post("/rerank", json=REQUEST | {"documents": [place]}).json()["results"]
            assert row["logit"] == reranker.score("fare?", [place])[0]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("header", [("Content-Length", str(1 << 40)), ("Transfer-Encoding", "chunked")])
def test_an_oversized_body_is_refused_before_it_ends(serve, header):
    client = serve(max_body_bytes=1000)
    connection = HTTPConnection(client.base_url.host, client.base_url.port, timeout=60)
    connection.request("POST", "/rerank", headers=dict([header]) | JSON)
    connection.send(b"7d0\r\n" + b" " * 2000 + b"\r\n")
    reply = connection.getresponse()
    assert (reply.status, b"1,000 bytes" in reply.read()) == (413, True)
    connection.close()
    assert client.post("/rerank", json=REQUEST).status_code == 200


def test_the_bodies_held_at_once_are_bounded(serve, load, held, until):
    reranker, large = load(), REQUEST | {"padding": "x" * 900}
    client = serve(reranker, max_body_bytes=1000)
    with ThreadPoolExecutor(8) as threads, held(reranker.engine.scheduler):
        waiting = [threads.submit(client.post, "/rerank", json=large) for _ in range(8)]
        until(lambda: reranker.pending.count == 8)
        assert client.post("/rerank", json=large).status_code == 429
    assert {reply.result().status_code for reply in waiting} == {200}
    assert client.post("/rerank", json=large).status_code == 200


def test_a_document_replaced_during_a_request_counts_once_against_the_limits(serve, load, tmp_path, monkeypatch):
    reranker = load(max_pixels=16_384, host_cache_bytes=0, store=tmp_path)
    reranker.index({"deck": pdf(["a", "b", "c"])})
    fetch, replacements = reranker.engine.tiers.fetch, [pdf(["d", "e", "f"])]

    def replace_first(*arguments):
        if replacements:
            reranker.index({"deck": replacements.pop()})
        return fetch(*arguments)

    monkeypatch.setattr(reranker.engine.tiers, "fetch", replace_first)
    client = serve(reranker, max_pages=4)
    assert client.post("/rerank", json={"query": "fare?", "ids": ["deck"]}).status_code == 200
    assert client.post("/rerank", json={"query": "fare?", "ids": ["deck", "deck"]}).status_code == 413


def test_limits_hold_before_anything_is_drawn(serve, load, monkeypatch):
    client = serve(
        load(limits=Limits(pixels=10_000), max_pixels=16_384), max_documents=3, max_pages=4, max_tokens=2_000
    )
    monkeypatch.setattr("skimrank_engine.scoring.encoding.draw_patches", None)
    deck = {"pdf": base64_of(pdf(["a", "b", "c"]))}
    header = {"image": base64_of(encoded(Image.new("L", (200, 200)))[:60])}
    for documents, status, message in [
        (["a"] * 4, 413, "3 documents"),
        ([deck, deck], 413, "4 pages"),
        ([" bal" * 1_100, " den" * 1_100], 413, "2,000 tokens"),
        ([header], 400, "40,000 pixels is over the limit of 10,000"),
    ]:
        queries = [f"query {number}" for number in range(len(documents))]
        bodies = {"/rerank": REQUEST | {"documents": documents}}
        bodies["/v1/documents"] = {"documents": dict(zip(queries, documents, strict=True))}
        bodies["/score"] = {"queries": "fare?" if deck in documents else queries, "documents": documents}
        for route, body in bodies.items():
            reply = client.post(route, json=body)
            assert (reply.status_code, message in reply.text) == (status, True), (route, reply.text)


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"null", b"\xff", b"[" * 9999, b'{"query": "\\ud8", "texts": []}', b'{"query": NaN}'],
    ids=range(8),
)
def test_malformed_json_is_a_400(client, body):
    reply = client.post("/v1/rerank", content=body, headers=JSON)
    assert (reply.status_code, "message" in reply.json()) == (400, True)


def test_logs_and_metrics_hold_no_text_even_when_an_error_quotes_it(serve, monkeypatch, caplog, capfd):
    client, secret = serve(), "Zanzibar"
    request = {"query": secret, "documents": [secret], "instruction": secret, "model": secret}
    caplog.set_level(logging.DEBUG, "uvicorn")
    caplog.set_level(logging.DEBUG, "skimrank")
    client.put(f"/v1/documents/{secret}", json=secret).raise_for_status()
    client.get(f"/{secret}")
    for body in (request, request | {"top_n": secret}, request | {"documents": [{"image": secret}]}):
        client.post("/rerank", json=body)
    monkeypatch.setattr(Runner, "forward", lambda *_: {}[secret])
    reply = client.post("/rerank", json=request)
    assert (reply.status_code, "KeyError" in caplog.text) == (500, True)
    assert secret not in caplog.text + "".join(capfd.readouterr()) + client.get("/metrics").text + reply.text
