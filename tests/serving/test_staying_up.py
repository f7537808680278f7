"""Overload, disconnections, failures on the device, warm-up and shutdown."""

import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection

import httpx
import pytest
import torch
from fastapi.testclient import TestClient

from files import encoded, noise
from skimrank.server.app import create_app
from skimrank.server.running import in_background
from skimrank.server.sockets import bind
from skimrank_engine.models.vision import Tower
from skimrank_engine.runtime.native import Runner
from wire import base64_of

REQUEST = {"query": "fare?", "documents": ["bal", "den fir"]}


def sent(url, body=REQUEST):
    """A connection whose request is on its way."""
    connection = HTTPConnection(str(url).removeprefix("http://").strip("/"), timeout=120)
    connection.request("POST", "/rerank", json.dumps(body).encode(), {"Content-Type": "application/json"})
    return connection


def test_overload_with_disconnections(serve, load, held, until, metric):
    """A queue of 4 and 50 clients, ten of which leave."""
    reranker = load(max_pending=4)
    client, scheduler = serve(reranker), reranker.engine.scheduler
    with held(scheduler):
        first = [sent(client.base_url) for _ in range(4)]
        until(lambda: scheduler.jobs == 5)
        assert (metric(client, "pending_requests"), metric(client, "queued_jobs")) == (4, 5)
        refused = client.post("/rerank", json={"query": "fare?", "texts": ["bal"]})
        assert (refused.status_code, refused.json()["error_type"]) == (429, "Overloaded")
        others = [sent(client.base_url) for _ in range(45)]
        for connection in first[:2] + others[:8]:
            connection.close()
        replies = [connection.getresponse() for connection in others[8:]]
        assert {(reply.status, reply.headers["Retry-After"]) for reply in replies} == {(429, "1")}
        until(lambda: metric(client, "requests_total", route="/rerank") == 48)
        assert client.get("/health").status_code == 200
    assert [connection.getresponse().status for connection in first[2:]] == [200, 200]
    until(lambda: metric(client, "pending_requests") == metric(client, "queued_jobs") == 0)
    # The two that stayed shared a batch, and the two that left never ran.
    assert metric(client, "stage_seconds_count", stage="exact") == 1
    assert metric(client, "queue_seconds_count", stage="exact") == 2
    with ThreadPoolExecutor(50) as threads:
        statuses = set(threads.map(lambda _: client.post("/rerank", json=REQUEST).status_code, range(100)))
    assert statuses - {429} == {200}


def test_running_out_of_memory_recovers(serve, load, texts, monkeypatch):
    reranker, pack, sizes = load(), Runner.pack, []
    want, client = reranker.score("fare?", texts), serve(reranker)

    def small_device(self, pairs):
        sizes.append(len(pairs))
        if len(pairs) > 2:
            raise torch.OutOfMemoryError
        return pack(self, pairs)

    monkeypatch.setattr(Runner, "pack", small_device)
    data = client.post("/score", json={"queries": "fare?", "documents": texts}).json()["data"]
    assert [row["logit"] for row in data] == pytest.approx(want, abs=1e-4)
    assert sizes == [6, 3, 1, 2, 3, 1, 2]


def test_a_page_that_gives_infinity_harms_no_neighbour_and_is_not_cached(serve, load, held, until, monkeypatch):
    reranker, encode = load(), Tower.__call__
    good, bad = encoded(noise(64, 64)), encoded(noise(96, 64))
    client, want = serve(reranker), load().score("fare?", [good])[0]

    def overflowing(self, sheets):
        parts = encode(self, sheets).split([len(sheet.patches) for sheet in sheets], dim=1)
        return torch.cat([part * torch.inf if part.shape[1] == 6 else part for part in parts], dim=1)

    bodies = [REQUEST | {"documents": [{"image": base64_of(image)}]} for image in (good, bad)]
    with monkeypatch.context() as patch:
        patch.setattr(Tower, "__call__", overflowing)
        with held(reranker.engine.scheduler):
            connections = [sent(client.base_url, body) for body in bodies]
            until(lambda: reranker.engine.scheduler.jobs == 3)
        fine, failed = (json.load(connection.getresponse()) for connection in connections)
    assert fine["results"][0]["logit"] == pytest.approx(want, abs=1e-4)
    assert (failed["error"]["code"], "document 0" in failed["message"]) == (424, True)
    assert client.post("/rerank", json=bodies[1]).status_code == 200


def test_when_the_worker_dies_health_goes_bad_and_nothing_hangs(serve, monkeypatch):
    client = serve()
    monkeypatch.setattr(Runner, "forward", lambda *_: sys.exit())
    assert [client.post("/rerank", json=REQUEST).status_code for _ in range(2)] == [503, 503]
    assert client.post("/rerank", json={"query": "fare?", "texts": []}).json()["error_type"] == "Unhealthy"
    assert (client.get("/health").status_code, client.get("/metrics").status_code) == (503, 200)


def test_ready_only_after_the_warm_up(load, held, until):
    reranker = load()
    with ExitStack() as running:
        with held(reranker.engine.scheduler):
            client = running.enter_context(TestClient(create_app(reranker), "http://localhost"))
            assert client.get("/health").json()["message"] == "warming up"
            assert client.post("/rerank", json=REQUEST).status_code == 503
        until(lambda: client.get("/health").status_code == 200)


def test_a_shutdown_answers_what_is_under_way(load, held, until):
    reranker = load()
    server = in_background(create_app(reranker))
    url, stopping = server.__enter__(), threading.Thread(target=server.__exit__, args=[None] * 3)

    def refuses():
        try:
            return not httpx.get(f"{url}/health", trust_env=False, verify=False)
        except httpx.TransportError:
            return True

    with held(reranker.engine.scheduler):
        connection = sent(url)
        until(lambda: reranker.pending.count)
        stopping.start()
        until(refuses)
    assert len(json.load(connection.getresponse())["results"]) == 2
    stopping.join()


def test_the_command_refuses_unsafe_or_hopeless_starts(cli, qwen, monkeypatch):
    monkeypatch.delenv("SKIMRANK_API_KEY", raising=False)
    assert "--allow-unauthenticated" in cli("serve", "--host", "0.0.0.0").err
    assert "blank" in cli("serve", "--api-key", " ").err
    with bind("127.0.0.1", 0) as taken:
        taken.listen()
        assert "cannot serve on 127.0.0.1" in cli("serve", "--port", taken.getsockname()[1]).err
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    ran = cli("serve", "--model", qwen, "--port", 0, "--mode", "fast")
    assert (ran.status, "skimrank calibrate" in ran.err) == (1, True)


def test_the_command_serves_on_loopback_and_ends_cleanly(qwen, monkeypatch):
    monkeypatch.setenv("SKIMRANK_API_KEY", "key")
    flags = ["--model", qwen, "--port", "0", "--max-body-bytes", "1MB", "--served-name", "mine", "--access-log"]
    with subprocess.Popen(
        [sys.executable, "-m", "skimrank", "serve", *flags], stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            url = next(line for line in run.stderr if line.startswith("ready at http://127.0.0.1:")).split()[-1]
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
                assert client.get("/info").status_code == 401
                client.headers["Authorization"] = "Bearer key"
                assert client.post("/v2/rerank", json=REQUEST).json()["model"] == "mine"
                assert client.get("/info").json()["request_limits"]["bytes"] == 10**6
        finally:
            run.terminate()
        log = run.stderr.read()
    assert (run.returncode, "POST /v2/rerank" in log, "fare" in log) == (0, True, False)
