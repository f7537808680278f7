"""The readouts that `fast` is timed with: one for a named setting, and one that calibration chooses."""

from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any

from skimrank_engine.scoring.readout import FastSetting

from ..readouts import Examples, fitted_readout
from .job import Job

_NAMED_CANDIDATES = 4


def fast_setting(job: Job) -> FastSetting:
    """Unless told: 16 layers of Qwen3-VL-2B's 28, and 12 of SmolVLM's 30."""
    depth = job.plan.depth or min(12 if job.profile.page.tile else 16, job.cost.shape.layers)
    return FastSetting("document-first", depth, job.plan.keep)


def named_readout(job: Job, changes: dict[str, Any]) -> Path:
    """Speed does not depend on the readout's values, so the smallest calibration serves."""
    workload = job.workload
    queries = {query: query for query in workload.spare_queries}
    documents = dict(islice(workload.documents.items(), _NAMED_CANDIDATES))
    examples = Examples(documents, queries, dict.fromkeys(queries, dict.fromkeys(documents, 0.0)))
    settings = replace(workload.settings, **changes)
    return fitted_readout(settings, examples, asdict(fast_setting(job)), Path(str(job.plan.work_dir)))
