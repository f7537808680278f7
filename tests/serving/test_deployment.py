"""A server's life as an operator sees it."""

import json
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from files import encoded, noise, pdf
from served import SKIMRANK, bearing, serving, variables, wait_until_ready
from skimrank import Client

REQUEST = {"query": "fare?", "documents": ["bal"]}


def test_it_answers_while_the_model_loads_and_can_be_stopped_then(qwen, tmp_path):
    os.mkfifo(endless := tmp_path / "readout")  # loading waits to read it
    with serving(variables(model=qwen, readout=endless, api_key="key")) as (client, log):
        assert [client.get(path).status_code for path in ("/live", "/health")] == [200, 503]
        reply = client.post("/v2/rerank", json=REQUEST)
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
        assert reply.json()["message"] == "loading the model"
    assert len(log) == 1


def test_a_failed_start_is_a_line_of_the_json_log():
    environment = os.environ | variables(log_format="json", rank_key="rank")
    ran = subprocess.run([*SKIMRANK, "serve"], env=environment, capture_output=True, text=True)
    line = json.loads(ran.stderr)
    assert (ran.returncode, line["level"], "needs an API key" in line["message"]) == (1, "error", True)


def write_until(stop, client, written):
    """Each document is stored, ranked and, if it is a third one, deleted."""
    number = 0
    while not stop.is_set():
        id_ = f"load {number}"
        client.index({id_: encoded(noise(64, 64, number))})
        written[id_] = client.score("fare?", ids=[id_, ("deck", 2)])[0]
        if number % 3 == 2:
            client.delete([id_])
        number += 1


def test_a_server_set_by_its_environment_passes_its_probes_a_backup_under_load_and_a_restore(qwen, tmp_path, until):
    environment = variables(
        model=qwen,
        dtype="float32",
        max_pixels=16_384,
        store=tmp_path / "store",
        api_key="all",
        rank_key="rank",
        access_log="true",
        log_level="debug",
    )
    stop = threading.Event()
    written = {}
    with serving(environment) as (http, log), Client(str(http.base_url), "all") as client:
        wait_until_ready(http)
        client.index({"deck": pdf(["owls hunt", "ferry fare"]), "note": "bal den fir", "other": "den bal"})
        client.calibrate(["fare?", "owls?", "bal?", "den?"], order="document-first", depth=2)
        before = {mode: client.score("fare?", ids=["note", ("deck", 2)], mode=mode) for mode in ("exact", "fast")}
        assert http.delete("/v1/documents/deck", headers=bearing("rank")).status_code == 403
        with ThreadPoolExecutor(1) as thread:
            writing = thread.submit(write_until, stop, client, written)
            try:
                until(lambda: len(written) >= 2 or writing.done())
                subprocess.run(
                    [*SKIMRANK, "store", "backup", tmp_path / "copy"], env=os.environ | environment, check=True
                )
                assert http.get("/health").status_code == 200
            finally:
                stop.set()
        writing.result()
    assert {"method": "DELETE", "status": 403}.items() <= next(
        line for line in log if "DELETE" in line["message"]
    ).items()
    assert "fare" not in json.dumps(log)

    shutil.rmtree(tmp_path / "store")
    (tmp_path / "copy").rename(tmp_path / "store")
    with serving(environment) as (http, _), Client(str(http.base_url), "all") as client:
        wait_until_ready(http)
        for mode, logits in before.items():
            assert client.score("fare?", ids=["note", ("deck", 2)], mode=mode) == pytest.approx(logits, abs=1e-4)
        kept = [row.id for row in client.documents(prefix="load")]
        assert {"load 0", "load 1"} <= set(kept)
        assert client.score("fare?", ids=kept) == pytest.approx([written[id_] for id_ in kept], abs=1e-4)
        assert [(result.id, result.page) for result in client.search("ferry", textless=0)] == [("deck", 2)]
