"""A whole run: every row of every workload, one at a time."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from skimrank_engine.base.devices import choose_placement
from skimrank_engine.errors import SkimrankError, blame
from skimrank_engine.models.profile import load_profile
from skimrank_engine.settings import Settings

from ..machine import describe_machine
from ..text_models import TEXT_MODELS
from .cached_transformers import time_transformers
from .ceilings import measure_ceilings
from .checkpoints import random_checkpoint
from .comparison import compare_rows
from .cross_encoder_peer import time_cross_encoder
from .fast_settings import fast_setting
from .indexing import time_our_indexing, time_transformers_indexing
from .job import Job
from .kv_transformers import time_kv_transformers
from .openvino_peer import time_openvino
from .ours import time_ours
from .plan import MADE_UP, Plan
from .published import PUBLISHED, SOURCE
from .rows import Row
from .systems import CALIBRATED, FROM_FILE, OPENVINO, OUR_INDEXING, OURS, PEER_INDEXING, PEERS, products_of, systems_of
from .text_peers import time_text_peer
from .timing import in_own_thread
from .vllm_peer import time_stock_vllm
from .workloads import make_workload

_ON_EVERY_TIER = ("exact", "fast", CALIBRATED, FROM_FILE, "cascade")
_MUST_RUN = ("exact", "fast", FROM_FILE, "cascade", "exact-cold", "exact-no-prefix")
_ON_OWN_THREAD: dict[str, Callable[[Job, Row], None]] = {
    "transformers": time_transformers,
    "transformers-compile": time_transformers,
    "transformers-kv": time_kv_transformers,
    PEER_INDEXING: time_transformers_indexing,
    **dict.fromkeys(OPENVINO, time_openvino),
    **dict.fromkeys(TEXT_MODELS, time_text_peer),
}
_ON_THIS_THREAD: dict[str, Callable[[Job, Row], None]] = {
    "stock-vllm": time_stock_vllm,
    **dict.fromkeys(OUR_INDEXING, time_our_indexing),
    **dict.fromkeys(OURS, time_ours),
}


@dataclass
class Report:
    model: str
    weights: str
    machine: dict[str, Any]
    ceilings: dict[str, float]
    setup: dict[str, Any]
    rows: list[Row]
    published: dict[str, Any]


def run_benchmark(plan: Plan, settings: Settings, announce: Callable[[str], object] = lambda _: None) -> Report:
    """`settings` say how the model is loaded. The model is the plan's, and the store is the benchmark's own."""
    quieten_transformers()
    placement = choose_placement(settings.device, settings.dtype)
    asked = plan
    plan = asked.completed(placement.on_gpu)
    has_int8 = any(products_of(row) == "int8" for row in plan.rows)
    rows = []
    ceilings: dict[str, float] = {}
    model, weights = str(plan.model), "random" if plan.random_weights else "real"
    setup = json.loads(json.dumps(vars(plan), default=str))
    with _work_folder(plan.work_dir) as work_dir, _without_notice_of_other_weights():
        plan = replace(plan, work_dir=work_dir)
        make = partial(random_checkpoint, model, work_dir, placement)
        checkpoint = in_own_thread(placement, make) if plan.random_weights else model
        setup["settings"] = {name: value for name, value in vars(settings).items() if value and name != "model"}
        settings = replace(settings, model=checkpoint, store=work_dir / "bench-store")
        sees = load_profile(settings).description.vision is not None
        settings = replace(settings, text_as=settings.text_as or ("pixels" if sees else None))
        for kind in [kind for kind in plan.workloads if sees or kind != "pages" or kind in asked.workloads]:
            query_lengths = plan.query_tokens if kind in MADE_UP else plan.query_tokens[:1]
            for candidates, tokens in product(plan.candidate_counts(kind, placement.on_gpu), query_lengths):
                workload = make_workload(kind, settings, candidates, tokens, plan.repetitions or 1, plan.seed)
                announce(f"{workload.name}: encoding")
                job = Job(plan, workload)
                _score_in_float32(job, announce)
                measure = partial(measure_ceilings, placement, job.cost.shape, has_int8)
                ceilings = ceilings or in_own_thread(placement, measure)
                # A machine's speed drifts. Rows take turns, so that each meets it at its best.
                rounds = [list(_measure(job, weights, announce)) for _ in range(plan.rounds)]
                measured = [max(turns, key=lambda row: row.wall_pps or 0) for turns in zip(*rounds, strict=True)]
                compare_rows(job, measured, ceilings)
                rows += measured
                setup["fast"] = str(fast_setting(job))
    published = {"source": SOURCE, "rows": [row._asdict() for row in PUBLISHED]}
    return Report(model, weights, describe_machine(placement), ceilings, setup, rows, published)


@contextmanager
def _work_folder(kept: Path | None) -> Iterator[Path]:
    with nullcontext(kept) if kept else TemporaryDirectory(prefix="skimrank-bench-") as folder:
        with blame(folder, OSError):
            Path(folder).mkdir(parents=True, exist_ok=True)
        yield Path(folder)


@contextmanager
def _without_notice_of_other_weights() -> Iterator[None]:
    """The benchmark's store holds each model and precision on purpose."""

    def is_shown(record: logging.LogRecord) -> bool:
        return "was indexed with" not in str(record.msg)

    log = logging.getLogger("skimrank")
    log.addFilter(is_shown)
    try:
        yield
    finally:
        log.removeFilter(is_shown)


def time_row(job: Job, row: Row) -> None:
    """Fills in what the row's own measurement gives."""
    if row.system in _ON_THIS_THREAD:
        _ON_THIS_THREAD[row.system](job, row)
    else:
        in_own_thread(job.placement, partial(_ON_OWN_THREAD.get(row.system, time_cross_encoder), job, row))


def quieten_transformers() -> None:
    from transformers.utils import logging as its_logging

    its_logging.set_verbosity_error()
    its_logging.disable_progress_bar()


def _score_in_float32(job: Job, announce: Callable[[str], object]) -> None:
    if not job.plan.errors or not any(row in OURS or row in PEERS for row in job.plan.rows):
        return
    announce(f"{job.workload.name}: float32 logits")
    try:
        job.score_in_float32()
    except (SkimrankError, torch.OutOfMemoryError) as error:  # a card may hold the model only in 16 bits
        announce(f"no row will have an error or a headline: {_cause(error)}")


def _measure(job: Job, weights: str, announce: Callable[[str], object]) -> Iterator[Row]:
    for system in dict.fromkeys(system for name in job.plan.rows for system in systems_of(name, job.has_prefixes)):
        tiers = job.plan.tiers if system in _ON_EVERY_TIER else job.plan.tiers[:1] if system in OURS else [None]
        for readout, tier in product(map(str, job.plan.readouts) if system == FROM_FILE else [None], tiers):
            announce(f"{job.workload.name}: {system}" + (f" from {tier}" if tier else ""))
            row = Row(job.workload.name, system, weights, tier, readout=readout)
            try:
                time_row(job, row)
            except Exception as error:  # a peer can fail in any way, and the other rows still count
                if system in _MUST_RUN:
                    raise
                row = Row(job.workload.name, system, weights, note=f"not run: {_cause(error)}")
            yield row


def _cause(error: Exception) -> str:
    cause = next(iter(str(error).strip().splitlines()), "")
    return cause if isinstance(error, SkimrankError) else f"{type(error).__name__}: {cause}"
