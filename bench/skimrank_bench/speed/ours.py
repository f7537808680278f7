"""skimrank's rows: the forward pass alone, and `Reranker.rank` by wall clock."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from skimrank_engine.base.extras import require
from skimrank_engine.errors import SkimrankError
from skimrank_engine.runtime.interface import Pair
from skimrank_engine.runtime.native import NativeBackend, Runner
from skimrank_engine.scoring.readout import FastSetting

from ..local import Reranker
from .ceilings import has_fp8
from .executed import building_flops, executed_flops
from .job import Job, pair_batches, part_logits, stored_bytes
from .rows import Row
from .systems import OURS, Products
from .timing import Stopwatch, clocked, peak_memory

TIER_BUDGETS = {"gpu": {}, "host": {"gpu_cache_bytes": 0}, "disk": {"gpu_cache_bytes": 0, "host_cache_bytes": 0}}
_CALIBRATION_CANDIDATES = 4
_TIMES_THE_CACHE = 4


def time_ours(job: Job, row: Row) -> None:
    ours = OURS[row.system]
    tier = str(row.tier)
    changes = product_settings(job, ours.products)
    if ours.backend == "vllm":
        require("vllm", "vllm")
    if ours.mode != "exact":
        _calibrate(job, changes)
    if ours.backend == "vllm":
        changes = {"backend": "vllm", "vllm_options": job.plan.vllm_options}
    changes |= {"prefix_cache": ours.prefixes != "off"} | TIER_BUDGETS[tier]
    if ours.prefixes == "overflow":
        changes |= _small_cache(job, tier)
    if ours.products == "int8":
        with job.open(**changes) as reranker:
            reranker.index(job.workload.documents)  # its tower gives other visual tokens
    reuses = job.has_prefixes and ours.prefixes == "warm"
    row.cache = "keys and values" if reuses or ours.mode != "exact" else "visual tokens"
    row.set_cost(job.cost, job.lengths, job.workload.pairs)
    with ExitStack() as stack:
        if reuses and ours.mode != "fast" and tier == "disk":
            changes["store"] = stack.enter_context(_store_with_prefixes(job, changes))
        peak = stack.enter_context(peak_memory(job.placement))
        reranker = stack.enter_context(job.open(**changes))
        reranker.warm_up(ours.mode)
        # Brings every document to its tier, and then runs a request of the timed size.
        for mode in ("exact", "fast") if ours.mode == "cascade" else (ours.mode,):
            reranker.rank(job.workload.spare_queries[1], ids=list(job.workload.documents), mode=mode)
        if job.placement.on_gpu:
            reranker.rank(job.workload.warm_up.query, ids=job.workload.warm_up.ids, mode=ours.mode)
        _time_rank(job, row, reranker)
        if ours.backend == "native":
            row.peak_bytes = peak()
            if ours.mode != "cascade" and ours.prefixes != "overflow":
                _time_forward(job, row, reranker)


def product_settings(job: Job, products: Products) -> dict[str, Any]:
    if products == "fp8" and not has_fp8(job.placement):
        raise SkimrankError("FP8 needs an Ada or Hopper GPU, or newer")
    return {} if products == "plain" else {products: True}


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


def _small_cache(job: Job, tier: str) -> dict[str, int]:
    """Room for the visual tokens, and for a part of the prefixes. No other tier takes the rest."""
    if tier == "disk":
        raise SkimrankError("this row needs a tier in memory")
    pairs = {pair.window.key: pair for pairs in job.timed for pair in pairs}.values()
    shape = job.cost.shape
    token_bytes = shape.layers * shape.prefix_token_bytes(job.placement.dtype.itemsize)
    prefix_bytes = token_bytes * sum(len(pair.window) + pair.prompt.lead for pair in pairs)
    # Prefixes may push visual tokens out of half of a tier.
    budget = 2 * stored_bytes(pairs) + prefix_bytes // _TIMES_THE_CACHE
    return TIER_BUDGETS["disk"] | {f"{tier}_cache_bytes": budget}


@contextmanager
def _store_with_prefixes(job: Job, changes: dict[str, Any]) -> Iterator[Path]:
    """A copy, since prefixes on disk would spare other rows from building theirs."""
    with TemporaryDirectory(dir=job.plan.work_dir) as folder:
        store = shutil.copytree(str(job.workload.settings.store), Path(folder, "store"))
        with job.open(**changes, store=store) as reranker:
            reranker.index(job.workload.documents, prefixes=True)
        yield store


def _time_rank(job: Job, row: Row, reranker: Reranker) -> None:
    ours = OURS[row.system]
    latencies = []
    logits = []
    hits = reranker.engine.tiers.hits
    hits.clear()
    for query, ids in job.workload.timed:
        if ours.prefixes == "cold":
            drop_prefixes(reranker)
        if row.tier == "disk":
            _drop_page_cache(Path(str(reranker.engine.settings.store)))
        results, seconds = clocked(partial(reranker.rank, query, ids=ids, mode=ours.mode))
        latencies.append(seconds)
        logits.append(part_logits(results))
    row.set_wall(latencies, job.workload.pairs)
    job.judge(row, logits, is_exact=ours.mode == "exact")
    if ours.prefixes == "overflow":
        row.note = row.note or f"{hits['miss'] / len(job.lengths):.0%} of its prefixes were built again"
    elif ours.backend == "native":  # vLLM's workers read from caches of their own, which are not counted here
        row.note = row.note or stray_reads(reranker, str(row.tier), builds=ours.prefixes == "cold")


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


def _time_forward(job: Job, row: Row, reranker: Reranker) -> None:
    """Only on the nearest tier: the forward pass is the same wherever its inputs came from."""
    ours = OURS[row.system]
    engine = reranker.engine
    readout = engine.readouts.require(None) if ours.mode == "fast" else None
    is_timed = row.tier == job.plan.tiers[0]
    flops = size = seconds = 0.0
    for request, whole in zip(job.workload.timed, job.timed, strict=True):
        route, _ = engine.router.choose(request.query, None, readout)
        builds = ours.prefixes == "cold" and route.prefixes is not None
        if builds:
            drop_prefixes(reranker)
        batches, fetching = clocked(partial(pair_batches, reranker, request, route))
        pairs = list(chain(*batches))
        flops += executed_flops(job.cost.shape, pairs, route.exit)
        size += stored_bytes(whole if builds else pairs)
        if builds:
            flops += building_flops(job.cost.shape, pairs)
            seconds += fetching
        if is_timed:
            runner = cast(NativeBackend, engine.backend).runner(route.exit)
            seconds += engine.scheduler.call(partial(_forward, runner, batches, Stopwatch(job.placement)))
    if is_timed:
        row.set_forward(seconds, flops, job.workload.pairs)
    row.stored_bytes = size / job.workload.pairs
    row.read_gb_per_second = row.stored_bytes * (row.wall_pps or 0) / 1e9


def _forward(runner: Runner, batches: Sequence[Sequence[Pair]], watch: Stopwatch) -> float:
    for batch in batches:
        packed = runner.pack(batch)
        with watch:
            runner.forward(packed)
    return watch.seconds()


def _drop_page_cache(folder: Path) -> None:
    """Otherwise the disk tier would be timed from the kernel's copy in memory. SQLite's files are left alone, since
    closing one would release this process's locks on it."""
    if hasattr(os, "posix_fadvise"):
        for path in folder.glob("*/**/*"):
            if path.is_file():
                with path.open("rb") as file:
                    os.fsync(file.fileno())
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
