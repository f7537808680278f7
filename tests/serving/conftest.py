"""Real servers on loopback, and a way to hold the device's worker still so that no test depends on timing."""

import os
import random
import threading
import time
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from skimrank import Reranker
from skimrank.server.app import create_app
from skimrank.server.options import ServerOptions
from skimrank.server.running import in_background
from skimrank_bench.random_model import random_text
from skimrank_engine.runtime.scheduler import Stage

# The client libraries read these when they are imported.
os.environ |= {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "NO_PROXY": ",".join(filter(None, [os.environ.get("NO_PROXY"), "127.0.0.1"])),
}


@contextmanager
def _served(reranker, **options):
    with (
        in_background(create_app(reranker, ServerOptions(**options))) as url,
        httpx.Client(base_url=url, timeout=120, trust_env=False, verify=False, limits=httpx.Limits()) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def texts():
    chance = random.Random(0)
    return [random_text(5 + 3 * number, chance) for number in range(6)]


@pytest.fixture(scope="module")
def reranker(qwen, texts, tmp_path_factory):
    """Calibrated, with `texts` stored as t0, t1..."""
    with Reranker(qwen, dtype="float32", store=tmp_path_factory.mktemp("store")) as reranker:
        reranker.index({f"t{number}": text for number, text in enumerate(texts)})
        reranker.calibrate(max_queries=8, order="document-first", depth=2)
        yield reranker


@pytest.fixture(scope="module")
def client(reranker):
    """Of a server with default options."""
    with _served(reranker) as client:
        yield client


@pytest.fixture
def serve(load):
    """Starts a server, on a new reranker unless given one, and returns its client. It stops before `load` closes."""
    with ExitStack() as stack:
        yield lambda reranker=None, **options: stack.enter_context(_served(reranker or load(), **options))


@pytest.fixture
def held():
    """While in this context, the scheduler takes jobs and runs none."""

    @contextmanager
    def hold(scheduler):
        entered, release = threading.Event(), threading.Event()
        scheduler.submit(Stage("hold", 0, lambda _: [entered.set(), release.wait(120)].copy), [None], 1)
        assert entered.wait(60)
        try:
            yield
        finally:
            release.set()

    return hold


@pytest.fixture
def until():
    def wait(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.005)

    return wait


@pytest.fixture
def metric():
    """The sum of a server's samples that have this name and these labels."""
    from prometheus_client.parser import text_string_to_metric_families

    def read(client, name, **labels):
        families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
        samples = [sample for family in families for sample in family.samples if sample.name == f"skimrank_{name}"]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    return read
