"""The readouts that `fast` is timed with: of a named setting, of calibration's choice, or the user's own."""

import random
from dataclasses import asdict, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from skimrank_engine.scoring.readout import FastSetting
from skimrank_engine.settings import DEFAULT_CANDIDATES, DEFAULT_QUERIES

from ..datasets import Dataset
from ..random_model import random_text
from ..readouts import Examples, fitted_readout, with_teachers_scores
from .job import Job
from .rows import Row
from .systems import CALIBRATED
from .workloads import Workload

_NAMED_CANDIDATES = 4
_QUERY_WORDS = 10


def fast_setting(job: Job) -> FastSetting:
    """Unless told: half of the visual tokens, and 16 layers of Qwen3-VL-2B's 28, or 12 of SmolVLM's 30."""
    depth = min(12 if job.profile.page.tile else 16, job.cost.shape.layers)
    return replace(FastSetting("document-first", depth, 0.5), **job.plan.fast)


def readout_of(job: Job, row: Row, changes: dict[str, Any]) -> Path:
    """`changes` are the row's own, to the workload's settings."""
    if row.readout:
        return Path(row.readout)
    workload = job.workload
    options = with_teachers_scores(job.plan.calibration, str)
    count = job.plan.calibration_queries or DEFAULT_QUERIES
    if row.system != CALIBRATED:
        # Speed does not depend on the readout's values, so the smallest calibration serves.
        examples = _made_up(workload, workload.spare_queries, _NAMED_CANDIDATES, _NAMED_CANDIDATES)
        options = asdict(fast_setting(job))
    elif workload.dataset:
        examples = _untimed(workload, workload.dataset, count)
    else:
        chance = random.Random(job.plan.seed)
        queries = [random_text(_QUERY_WORDS, chance) for _ in range(count)]
        examples = _made_up(workload, queries, len(workload.documents), DEFAULT_CANDIDATES)
    return fitted_readout(replace(workload.settings, **changes), examples, options, Path(str(job.plan.work_dir)))


def _made_up(workload: Workload, queries: list[str], documents: int, candidates: int) -> Examples:
    """The lists take the workload's first `documents` in turn."""
    used = dict(islice(workload.documents.items(), documents))
    turns = cycle(used)
    run = {query: dict.fromkeys(islice(turns, min(candidates, len(used))), 0.0) for query in queries}
    return Examples(used, {query: query for query in queries}, run)


def _untimed(workload: Workload, dataset: Dataset, count: int) -> Examples:
    """The collection's last queries that are not timed, with their labels and as many candidates as a timed one."""
    timed = {request.query for request in workload.timed}
    others = [id_ for id_, query in dataset.queries.items() if query not in timed]
    queries = {id_: dataset.queries[id_] for id_ in others[::-1][:count]}
    run = dataset.bm25(queries, min(len(workload.timed[0].ids), DEFAULT_CANDIDATES))
    items = dataset.items({id_ for scores in run.values() for id_ in scores})
    documents = {id_: item.document for id_, item in items.items()}
    return Examples(documents, queries, run, {id_: dataset.qrels[id_] for id_ in queries})
