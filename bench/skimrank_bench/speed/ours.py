"""skimrank's rows: how each is set up, and `Reranker.rank` by wall clock."""

import math
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from skimrank_engine.base.extras import require
from skimrank_engine.errors import SkimrankError
from skimrank_engine.settings import Mode

from ..local import Reranker
from .ceilings import has_fp8
from .fast_settings import readout_of
from .forward import drop_prefixes, time_forward
from .job import Job, part_logits, stored_bytes
from .rows import Row
from .systems import OURS, Ours, Products
from .timing import clocked, peak_memory
from .workloads import Request

TIER_BUDGETS = {"gpu": {}, "host": {"gpu_cache_bytes": 0}, "disk": {"gpu_cache_bytes": 0, "host_cache_bytes": 0}}
_TIMES_THE_CACHE = 4


def time_ours(job: Job, row: Row) -> None:
    ours = OURS[row.system]
    if ours.backend == "vllm":
        require("vllm", "vllm")
    readout = None if ours.mode == "exact" else readout_of(job, row, product_settings(job, ours.products))
    measure_ours(job, row, ours, readout)


def measure_ours(job: Job, row: Row, ours: Ours, readout: Path | None = None) -> None:
    """With no `readout`, that of the workload's settings or store serves."""
    workload = job.workload
    tier = str(row.tier)
    changes = product_settings(job, ours.products) | {"readout": readout or workload.settings.readout}
    if ours.products == "int8" or ours.mode != "exact":  # an int8 tower gives other visual tokens
        with job.open(**changes) as reranker:
            reranker.index(workload.documents, instruction=workload.instruction)
    if ours.backend == "vllm":
        changes |= {"backend": "vllm", "vllm_options": job.plan.vllm_options}
    changes |= {"prefix_cache": ours.prefixes != "off"} | TIER_BUDGETS[tier]
    if ours.prefixes == "overflow":
        changes |= _small_cache(job, tier)
    reuses = job.has_prefixes and ours.prefixes == "warm"
    row.cache = "keys and values" if reuses else "visual tokens"
    row.set_cost(job.cost, job.lengths, workload.pairs)
    with ExitStack() as stack:
        if reuses and ours.mode != "fast" and tier == "disk":
            changes["store"] = stack.enter_context(_store_with_prefixes(job, changes))
        peak = stack.enter_context(peak_memory(job.placement))
        reranker = stack.enter_context(job.open(**changes))
        if ours.mode != "exact":
            fitted = reranker.engine.readouts.require(workload.instruction)
            row.setting = str(fitted.setting)
            row.in_int8 = fitted.setting.int8
            row.agreement = fitted.agreement if math.isfinite(fitted.agreement) else None
            row.cache = "keys and values" if fitted.setting.uses_prefix else "visual tokens"
        _warm_up(job, ours, reranker)
        _time_rank(job, row, ours, reranker)
        if ours.backend == "native":
            row.peak_bytes = peak()
            if ours.prefixes != "overflow":
                time_forward(job, row, ours, reranker)


def _warm_up(job: Job, ours: Ours, reranker: Reranker) -> None:
    """Brings every document to its tier, and then runs a request of the timed size."""
    workload = job.workload
    reranker.warm_up(ours.mode, workload.instruction)
    every = Request(workload.spare_queries[1], list(workload.shown))
    modes: list[Mode] = ["exact", "fast"] if ours.mode == "cascade" else [ours.mode]
    for mode in modes:
        job.rank(reranker, every, mode)
    if "fast" in modes:  # codes stay decoded from their second use, where a tier has room
        job.rank(reranker, every._replace(query=workload.warm_up.query), "fast")
    if job.placement.on_gpu:
        job.rank(reranker, workload.warm_up, ours.mode)


def product_settings(job: Job, products: Products) -> dict[str, Any]:
    if products == "fp8" and not has_fp8(job.placement):
        raise SkimrankError("FP8 needs an Ada or Hopper GPU, or newer")
    return {} if products == "plain" else {products: True}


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


def _time_rank(job: Job, row: Row, ours: Ours, reranker: Reranker) -> None:
    latencies = []
    logits = []
    hits = reranker.engine.tiers.hits
    hits.clear()
    for request in job.workload.timed:
        if ours.prefixes == "cold":
            drop_prefixes(reranker)
        if row.tier == "disk":
            drop_page_cache(Path(str(reranker.engine.settings.store)))
        results, seconds = clocked(partial(job.rank, reranker, request, ours.mode))
        latencies.append(seconds)
        logits.append(part_logits(results))
    row.set_wall(latencies, job.workload.pairs)
    job.judge(row, logits, is_exact=ours.mode == "exact")
    if ours.prefixes == "overflow":
        row.note = row.note or f"{hits['miss'] / len(job.lengths):.0%} of its prefixes were built again"
    elif ours.backend == "native":  # vLLM's workers read from caches of their own, which are not counted here
        row.note = row.note or stray_reads(reranker, str(row.tier), builds=ours.prefixes == "cold")


def stray_reads(reranker: Reranker, tier: str, builds: bool = False) -> str | None:
    """Since the counts were cleared. A query that `builds` prefixes first looks for them in vain."""
    hits = reranker.engine.tiers.hits
    reads = hits.total() - (hits["miss"] if builds else 0)
    elsewhere = reads - hits[tier]
    return f"{elsewhere / reads:.0%} of the reads did not come from this tier" if elsewhere else None


def drop_page_cache(folder: Path) -> None:
    """Otherwise the disk tier would be timed from the kernel's copy in memory. SQLite's files are left alone, since
    closing one would release this process's locks on it."""
    if hasattr(os, "posix_fadvise"):
        for path in folder.glob("*/**/*"):
            if path.is_file():
                with path.open("rb") as file:
                    os.fsync(file.fileno())
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
