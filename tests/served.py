"""`skimrank serve` as a process, configured only by its environment and logging JSON."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx

SKIMRANK = [sys.executable, "-m", "skimrank"]


def variables(**flags):
    return {f"SKIMRANK_{name.upper()}": str(value) for name, value in flags.items()}


@contextmanager
def serving(environment, command=(*SKIMRANK, "serve"), inherited=os.environ, **options):
    """Gives a client as soon as the server listens, and a list that holds its log once it has ended cleanly."""
    environment = {**inherited, **variables(host="127.0.0.1", port=0, log_format="json"), **environment}
    with (
        subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True, **options) as process,
        ThreadPoolExecutor(1) as reader,
    ):
        try:
            log = [json.loads(process.stderr.readline())]
            rest = reader.submit(process.stderr.readlines)  # all along, since a full pipe would stop the server
            url = log[0]["message"].removeprefix("listening at ")
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
                yield client, log
        finally:
            process.terminate()
    assert process.returncode == 0, rest.result()
    log += map(json.loads, rest.result())


def wait_until_ready(client):
    """Every probe is answered meanwhile, and none says that the server is dead."""
    deadline = time.monotonic() + 600
    while (status := client.get("/health").status_code) != 200:
        assert (status, client.get("/live").status_code) == (503, 200)
        assert time.monotonic() < deadline, "it never became ready"
        time.sleep(0.1)


def bearing(key):
    return {"Authorization": f"Bearer {key}"}
