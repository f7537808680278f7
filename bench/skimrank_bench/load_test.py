"""The same requests by id through the Python API and over HTTP on loopback, against one loaded model."""

import copy
import gc
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np

from skimrank.server.app import create_app
from skimrank.server.options import ServerOptions
from skimrank.server.running import in_background
from skimrank_engine.base.devices import Placement, choose_placement
from skimrank_engine.settings import Mode, Settings, check_range

from .load_clients import Request, Timings, drive, drive_http
from .local import Reranker
from .machine import describe_machine
from .random_model import SHAPES, random_model, random_text
from .speed.checkpoints import random_checkpoint
from .speed.timing import in_own_thread

SMALL = "small"
_QUERY_WORDS, _REQUESTS, _CALIBRATION_QUERIES = 8, 256, 8


@dataclass(frozen=True)
class Load:
    shape: str | None  # of random weights; None loads the settings' own model
    mode: Mode
    clients: Sequence[int]
    candidates: int
    words: int  # in a document
    seconds: float  # for each row
    rounds: int  # that those seconds are cut into, so that a drift in the machine's speed falls on every row


@dataclass(frozen=True)
class Row:
    through: Literal["python", "http"]
    clients: int
    requests: int
    pps: float
    p50_ms: float
    p99_ms: float
    outside_p50_ms: float | None  # of a latency, what the server's `Server-Timing` does not cover


@dataclass(frozen=True)
class LoadReport:
    model: str
    weights: Literal["random", "real"]
    machine: dict[str, Any]
    load: Load
    rows: list[Row]
    offline_pps: float  # the Python API's best, from any number of threads
    share_of_offline: float  # over HTTP, with the most clients
    added_p50_ms: float | None  # by HTTP, with one client


def run_load_test(load: Load, settings: Settings, announce: Callable[[str], object] = lambda _: None) -> LoadReport:
    for name in ("candidates", "words", "rounds"):
        check_range(name, getattr(load, name), 1)
    check_range("clients", min(load.clients), 1)
    check_range("clients", max(load.clients), 1, settings.max_pending)
    check_range("seconds", load.seconds, 0)
    with _loaded(load.shape, settings) as reranker:
        announce("indexing")
        requests = _requests(reranker, load)
        rows = _measure(reranker, load, requests, announce)
        machine = describe_machine(reranker.engine.model.placement)
    found = {(row.through, row.clients): row for row in rows}
    offline = max(row.pps for row in rows if row.through == "python")
    added = found["http", 1].p50_ms - found["python", 1].p50_ms if 1 in load.clients else None
    share = found["http", max(load.clients)].pps / offline
    weights: Literal["random", "real"] = "random" if load.shape else "real"
    return LoadReport(load.shape or str(settings.model), weights, machine, load, rows, offline, share, added)


@contextmanager
def _loaded(shape: str | None, settings: Settings) -> Iterator[Reranker]:
    """With a store of its own, so that no made-up document or readout lands in the user's."""
    with TemporaryDirectory(prefix="skimrank-load-") as name:
        folder, model = Path(name), settings.model
        placement = choose_placement(settings.device, settings.dtype)
        if shape:
            save = small_checkpoint if shape == SMALL else partial(random_checkpoint, shape)
            model = in_own_thread(placement, partial(save, folder, placement))
        with Reranker(**vars(replace(settings, model=model, store=folder / "store", progress=False))) as reranker:
            yield reranker


def small_checkpoint(work_dir: Path, placement: Placement) -> Path:
    """So little arithmetic that what HTTP costs can be seen beside it."""
    shape = copy.deepcopy(SHAPES["qwen3-vl-2b"])
    shape["text_config"] |= {"num_hidden_layers": 4, "hidden_size": 128, "intermediate_size": 256, "vocab_size": 1024}
    shape["text_config"] |= {"num_attention_heads": 1, "num_key_value_heads": 1}
    shape["vision_config"] |= {"depth": 1, "hidden_size": 64, "num_heads": 1, "intermediate_size": 64}
    shape["vision_config"] |= {"out_hidden_size": 128, "deepstack_visual_indexes": [0]}
    random_model(shape, folder := work_dir / SMALL, placement.dtype).save_pretrained(folder)
    return folder


def _requests(reranker: Reranker, load: Load) -> list[Request]:
    """Stores the documents, and reads each once so that every row finds them in the nearest tier."""
    chance = random.Random(0)
    ids = [f"document-{number}" for number in range(max(load.candidates, 2))]
    reranker.index({id_: random_text(load.words, chance) for id_ in ids})
    queries = [random_text(_QUERY_WORDS, chance) for _ in range(_REQUESTS)]
    if load.mode != "exact":
        depth = reranker.engine.model.description.decoder.layers // 2
        reranker.calibrate(queries[:_CALIBRATION_QUERIES], candidates=4, order="document-first", depth=depth, keep=0.5)
    reranker.rank(queries[0], ids=ids, mode=load.mode)
    return [{"query": query, "ids": chance.sample(ids, load.candidates), "mode": load.mode} for query in queries]


def _measure(reranker: Reranker, load: Load, requests: list[Request], announce: Callable[[str], object]) -> list[Row]:
    def call(request: Request) -> None:
        reranker.rank(**request)

    options = ServerOptions(load.mode, max_documents=load.candidates, max_pages=1 << 30, max_tokens=1 << 40)
    timings: dict[tuple[Literal["python", "http"], int], list[Timings]] = defaultdict(list)
    seconds = load.seconds / load.rounds
    # The HTTP clients have their own process, as real ones do, so that they do not hold the server's GIL.
    with (
        in_background(create_app(reranker, options)) as url,
        ProcessPoolExecutor(1, get_context("spawn")) as process,
        _frozen_heap(),
    ):

        def over_http(clients: int, seconds: float) -> Timings:
            address = url.removeprefix("http://")
            return process.submit(drive_http, address, clients, requests, seconds).result()

        over_http(1, 0)
        for number in range(1, load.rounds + 1):
            announce(f"round {number} of {load.rounds}")
            for clients in sorted(set(load.clients)):
                timings["python", clients].append(drive([call] * clients, requests, seconds))
                timings["http", clients].append(over_http(clients, seconds))
    return [_row(through, clients, rounds, load) for (through, clients), rounds in timings.items()]


@contextmanager
def _frozen_heap() -> Iterator[None]:
    """As `skimrank serve` has it."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _row(through: Literal["python", "http"], clients: int, rounds: Sequence[Timings], load: Load) -> Row:
    latencies = np.concatenate([timings.latencies for timings in rounds]) * 1e3
    outside = np.concatenate([timings.outside for timings in rounds]) * 1e3
    pps = len(latencies) * load.candidates / sum(timings.seconds for timings in rounds)
    p50, p99 = np.percentile(latencies, [50, 99]).tolist()
    return Row(through, clients, len(latencies), pps, p50, p99, float(np.median(outside)) if len(outside) else None)
