"""A server's life as an operator sees it."""

import json
import os
import subprocess

from served import SKIMRANK, serving, variables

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
