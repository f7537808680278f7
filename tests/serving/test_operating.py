"""Probes, keys, variables, logs and calibration."""

import json
import logging
import platform
import signal
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version

import pytest
import typer

from served import bearing, variables
from skimrank import SkimrankError
from skimrank.cli import app
from skimrank.cli.environment import read_variables
from skimrank.server.app import router
from skimrank.server.logs import JsonLines
from skimrank.server.options import ServerOptions
from skimrank.server.running import Server
from skimrank_engine.runtime.native import Runner

REQUEST = {"query": "fare?", "documents": ["bal"]}
SETTING = {"max_queries": 8, "order": "document-first", "depth": 2}


def test_a_dead_worker_fails_both_probes_and_an_outage_only_readiness(serve, load, monkeypatch):
    reranker = load()
    client = serve(reranker)
    with monkeypatch.context() as patch:
        patch.setattr(reranker.engine, "outage", lambda: "shard 1 is down")
        assert [client.head(path).status_code for path in ("/live", "/health")] == [200, 503]
    monkeypatch.setattr(Runner, "forward", lambda *_: sys.exit())
    client.post("/rerank", json=REQUEST)
    assert [client.get(path).status_code for path in ("/live", "/health")] == [503, 503]


def test_the_rank_key_can_only_rank(serve, reranker):
    client = serve(reranker, api_key="all", rank_key="rank")
    client.headers.update(bearing("rank"))
    allowed = set()
    for route in router.routes:
        for method in route.methods:
            if client.request(method, route.path_format.format(id="t0"), json={}).status_code != 403:
                allowed.add(route.path_format)
    ranking = {"/rerank", "/v1/rerank", "/v2/rerank", "/score", "/v1/score", "/v1/search", "/v1/locate"}
    assert allowed == {*ranking, "/info", "/v1/models", "/live", "/health"}
    assert client.post("/v2/rerank", json={"query": "fare?", "ids": ["t0"]}).status_code == 200
    assert client.get("/v1/documents/t0", headers=bearing("all")).status_code == 200


@pytest.mark.parametrize("keys", [(None, "rank"), ("same", "same "), ("all", " ")])
def test_a_rank_key_that_would_protect_nothing_is_refused(keys):
    with pytest.raises(SkimrankError, match="rank key"):
        ServerOptions(api_key=keys[0], rank_key=keys[1])


def test_the_models_are_listed_under_the_name_that_replies_give(serve, reranker):
    client = serve(reranker, name="mine")
    listed = client.get("/v1/models").json()
    assert (listed["object"], [(row["id"], row["object"]) for row in listed["data"]]) == ("list", [("mine", "model")])


def test_info_reports_the_commits(serve, load, client):
    assert client.get("/info").json()["model_sha"] is None
    reranker = load()
    reranker.engine.facts = replace(reranker.engine.facts, commit="a" * 40, adapter_commit="b" * 40)
    info = serve(reranker).get("/info").json()
    assert (info["model_sha"], info["adapter_sha"]) == ("a" * 40, "b" * 40)


def test_the_version_is_printed_and_is_no_variable(cli, monkeypatch):
    assert cli("--version") == (0, f"skimrank {version('skimrank')}\n", "")
    monkeypatch.setenv("SKIMRANK_VERSION", "1")
    assert "not a store" in cli("store", "info", "--store", "absent").err


def test_each_flag_of_a_command_has_a_variable_of_its_own():
    read_variables(root := typer.main.get_command(app))
    waiting = list(root.commands.values())
    while waiting:
        command = waiting.pop()
        waiting += getattr(command, "commands", {}).values()
        names = [str(flag.envvar) for flag in command.params if flag.param_type_name == "option"]
        assert all("SKIMRANK_" in name for name in names)
        assert len(set(names)) == len(names)


@pytest.fixture
def started(cli, qwen, monkeypatch):
    """Runs `serve` as far as its being ready, and returns its service."""
    services = []
    monkeypatch.setattr(Server, "wait", lambda server: services.append(server.service))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("gc.freeze", lambda: None)

    def start(*flags, **values):
        for name, value in variables(model=qwen, **values).items():
            monkeypatch.setenv(name, value)
        ran = cli("serve", *flags)
        return services.pop() if services else ran

    return start


def test_variables_of_every_kind_are_read_and_flags_win(started):
    service = started(
        "--max-pages",
        7,
        "--port",
        0,
        port="tcp://127.0.0.1:8000",
        max_pages=3,
        max_body_bytes="1MB",
        allowed_host="one.example two.example",
        allow_unauthenticated="false",
        prefix_cache="0",
        dtype="float32",
        served_name="",
    )
    options, settings = service.options, service.engine.settings
    assert (options.max_pages, options.max_body_bytes, options.name) == (7, 10**6, None)
    assert list(options.allowed_hosts) == ["one.example", "two.example"]
    assert (settings.prefix_cache, settings.dtype) == (False, "float32")


def test_kubernetes_link_to_a_service_is_no_port(started):
    assert "blank" in started(port="tcp://127.0.0.1:8000", api_key=" ").err


def test_a_bad_variable_is_named(started):
    assert "SKIMRANK_MAX_PAGES" in started(max_pages="many").err


def test_a_line_of_the_json_log_holds_a_whole_traceback():
    error = ValueError("two\nlines")
    record = logging.makeLogRecord({"msg": "a\n%s", "args": ("b",), "levelname": "ERROR"})
    record.exc_info = ValueError, error, None
    (line,) = map(json.loads, JsonLines().format(record).splitlines())
    assert (line["level"], line["message"], line["traceback"]) == ("error", "a\nb", "ValueError: two\nlines")


@pytest.fixture
def uncalibrated(load, texts):
    reranker = load()
    reranker.index({f"t{number}": text for number, text in enumerate(texts)})
    return reranker


@pytest.fixture
def outcome(until):
    def wait(client):
        until(lambda: client.get("/v1/calibration").json()["state"] != "running")
        return client.get("/v1/calibration").json()

    return wait


def test_a_served_store_is_calibrated_as_in_python(serve, uncalibrated, reranker, outcome):
    client = serve(uncalibrated)
    fast = {"query": "fare?", "ids": ["t0"], "mode": "fast"}
    assert client.post("/rerank", json=fast).status_code == 400
    assert client.post("/v1/calibration", json=SETTING).status_code == 202
    assert client.post("/rerank", json=REQUEST).status_code == 200
    status = outcome(client)
    assert (status["state"], status["report"]["chosen"]["setting"]["depth"]) == ("saved", 2)
    (row,) = client.post("/rerank", json=fast).json()["results"]
    assert row["logit"] == pytest.approx(reranker.score("fare?", ids=["t0"], mode="fast")[0], abs=1e-3)


def test_one_calibration_runs_at_a_time_and_can_be_cancelled(serve, uncalibrated, held, outcome):
    client = serve(uncalibrated)
    with held(uncalibrated.engine.scheduler):
        assert [client.post("/v1/calibration", json=SETTING).status_code for _ in range(2)] == [202, 409]
        client.delete("/v1/calibration")
    assert outcome(client) == {"state": "cancelled"}
    assert uncalibrated.engine.readouts.find(None) is None
    client.post("/v1/calibration", json=SETTING | {"target": 1, "keep": 1})
    failed = outcome(client)
    assert (failed["state"], "agreement" in failed["message"], failed["report"]["chosen"]) == ("failed", True, None)


def test_a_calibration_can_name_no_file_or_model_and_has_a_limit(client):
    for body in ({"teacher": "some/model"}, {"plot": "chart.png"}, {"run": "run.trec"}, {"queries": "queries.txt"}):
        assert client.post("/v1/calibration", json=body).status_code == 400
    assert client.post("/v1/calibration", json={"candidates": 1_000}).status_code == 413
    assert client.get("/v1/calibration").json() == {"state": "none"}


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is glibc that keeps freed memory")
def test_holes_in_the_heap_are_given_back():
    """In a process of its own, since here the blocks would fill the holes that earlier tests left."""
    script = """
import psutil
from skimrank.server import heap
heap._CHECK_SECONDS = 0
trimmer = heap.Trimmer()
trimmer.check()
blocks = [b"x" * (4_000 if number % 2 else 100_000) for number in range(2_000)]
del blocks[::2]
before = psutil.Process().memory_info().rss
trimmer.check()
print(before - psutil.Process().memory_info().rss)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) > 50_000_000
