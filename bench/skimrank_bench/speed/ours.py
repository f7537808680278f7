"""skimrank's rows: the forward pass alone, and `Reranker.rank` by wall clock."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

from skimrank_engine.base.extras import require
from skimrank_engine.errors import SkimrankError
from skimrank_engine.models.shape import DecoderShape
from skimrank_engine.runtime.interface import Exit, Pair
from skimrank_engine.runtime.native import NativeBackend, Runner
from skimrank_engine.scoring.readout import FastSetting
from skimrank_engine.scoring.routes import Route
from skimrank_engine.settings import Mode

from ..local import Reranker
from .ceilings import has_fp8
from .job import Job, pair_batches, part_logits, stored_bytes
from .rows import Row
from .timing import Stopwatch, clocked, peak_memory

TIER_BUDGETS = {"gpu": {}, "host": {"gpu_cache_bytes": 0}, "disk": {"gpu_cache_bytes": 0, "host_cache_bytes": 0}}
_CALIBRATION_CANDIDATES = 4


def time_ours(job: Job, row: Row) -> None:
    name, _, variant = row.system.partition("-")
    mode, pairs = cast(Mode, name), job.workload.pairs
    changes: dict[str, Any] = {"fp8": True} if variant == "fp8" else {}
    if variant == "fp8" and not has_fp8(job.placement):
        raise SkimrankError("FP8 needs an Ada or Hopper GPU, or newer")
    if variant == "vllm":
        require("vllm", "vllm")
    if mode != "exact":
        _calibrate(job, changes)
    if variant == "vllm":
        changes = {"backend": "vllm", "vllm_options": job.plan.vllm_options}
    with peak_memory(job.placement) as peak, job.open(**changes | TIER_BUDGETS[str(row.tier)]) as reranker:
        reranker.warm_up(mode)
        # Brings every document to its tier, and then runs a request of the timed size.
        reranker.rank(job.workload.spare_queries[1], ids=list(job.workload.documents), mode=mode)
        if job.placement.on_gpu:
            reranker.rank(job.workload.warm_up.query, ids=job.workload.warm_up.ids, mode=mode)
        _time_rank(job, row, reranker, mode)
        row.set_cost(job.cost, job.lengths, pairs)
        if variant == "vllm":
            return
        row.peak_bytes = peak()
        if mode != "cascade":
            router = reranker.engine.router
            route = router.fast(reranker.engine.readouts.require(None)) if mode == "fast" else router.exact(None)
            _time_forward(job, row, reranker, route)


def fast_setting(job: Job) -> FastSetting:
    """Unless told: 16 layers of Qwen3-VL-2B's 28, and 12 of SmolVLM's 30."""
    depth = job.plan.depth or min(12 if job.profile.page.tile else 16, job.cost.shape.layers)
    return FastSetting("document-first", depth, job.plan.keep)


def _calibrate(job: Job, changes: dict[str, Any]) -> None:
    """Speed does not depend on the readout's values, so the smallest calibration serves."""
    setting, workload = fast_setting(job), job.workload
    with job.open(**changes) as reranker:
        if not (readout := reranker.engine.readouts.find(None)) or readout.setting != setting:
            queries = {query: query for query in workload.spare_queries}
            candidates = dict.fromkeys(list(workload.documents)[:_CALIBRATION_CANDIDATES], 0.0)
            run = dict.fromkeys(queries, candidates)
            reranker.calibrate(queries, run=run, order=setting.order, depth=setting.depth, keep=setting.keep)
        reranker.index(workload.documents)


def _time_rank(job: Job, row: Row, reranker: Reranker, mode: Mode) -> None:
    latencies = []
    reranker.engine.tiers.hits.clear()
    for query, ids in job.workload.timed:
        if row.tier == "disk":
            _drop_page_cache(Path(str(job.workload.settings.store)))
        results, seconds = clocked(partial(reranker.rank, query, ids=ids, mode=mode))
        latencies.append(seconds)
    row.set_wall(latencies, job.workload.pairs)
    if mode == "exact":
        row.set_difference(part_logits(results), job.reference)
    # vLLM's workers read from caches of their own, which are not counted here.
    if reranker.engine.settings.backend == "native":
        row.note = stray_reads(reranker, str(row.tier))


def drop_prefixes(reranker: Reranker) -> None:
    """Those of `exact`, from memory. The visual tokens stay."""
    for tier in (reranker.engine.tiers.gpu, reranker.engine.tiers.host):
        tier.drop(lambda entry: entry.priority == "spare")


def stray_reads(reranker: Reranker, tier: str, builds: bool = False) -> str | None:
    """Since the counts were cleared. A query that `builds` prefixes first looks for them in vain."""
    hits = reranker.engine.tiers.hits
    reads = hits.total() - (hits["miss"] if builds else 0)
    elsewhere = reads - hits[tier]
    return f"{elsewhere / reads:.0%} of the reads did not come from this tier" if elsewhere else None


def _time_forward(job: Job, row: Row, reranker: Reranker, route: Route) -> None:
    """Only on the nearest tier: the forward pass is the same wherever its inputs came from."""
    engine, pairs = reranker.engine, job.workload.pairs
    runner = cast(NativeBackend, engine.backend).runner(route.exit)
    watch = Stopwatch(job.placement)
    flops = size = 0.0
    for request in job.workload.timed:
        batches = pair_batches(reranker, request, route)
        whole = [pair for batch in batches for pair in batch]
        flops, size = flops + executed_flops(job.cost.shape, whole, route.exit), size + stored_bytes(whole)
        if row.tier == job.plan.tiers[0]:
            seconds = engine.scheduler.call(partial(_forward, runner, batches, watch))
    if row.tier == job.plan.tiers[0]:
        row.set_forward(seconds, flops, pairs)
    row.stored_bytes = size / pairs
    row.read_gb_per_second = row.stored_bytes * (row.wall_pps or 0) / 1e9


def _forward(runner: Runner, batches: Sequence[Sequence[Pair]], watch: Stopwatch) -> float:
    for batch in batches:
        packed = runner.pack(batch)
        with watch:
            runner.forward(packed)
    return watch.seconds()


def executed_flops(shape: DecoderShape, pairs: Sequence[Pair], exit_: Exit) -> float:
    """For one query. Over prefixes only the tails run; otherwise the prompt's head runs once."""
    prompt = pairs[0].prompt
    head = len(prompt.head)
    tail = len(prompt.tail) - prompt.lead
    read = tail if exit_.pooled else 1
    if exit_.prefixes:
        before = [head + (pair.prefix.values.shape[2] if pair.prefix else 0) for pair in pairs]
        return sum(shape.executed_flops(tail, tokens, exit_.depth, read) for tokens in before)
    own = sum(shape.executed_flops(len(pair.window) + tail, head, exit_.depth, read) for pair in pairs)
    return own + shape.executed_flops(head, 0, exit_.depth, 0)


def _drop_page_cache(folder: Path) -> None:
    """Otherwise the disk tier would be timed from the kernel's copy in memory. SQLite's files are left alone, since
    closing one would release this process's locks on it."""
    if hasattr(os, "posix_fadvise"):
        for path in folder.glob("*/**/*"):
            if path.is_file():
                with path.open("rb") as file:
                    os.fsync(file.fileno())
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
