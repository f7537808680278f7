"""What each system costs: the speed benchmark's own rows, on a sample of the tested queries."""

import math
import random
from dataclasses import replace
from functools import cached_property, partial

from skimrank_engine.base.devices import choose_placement
from skimrank_engine.settings import Mode, Settings

from ..speed.cross_encoder_peer import time_cross_encoder
from ..speed.job import BareJob, Job
from ..speed.ours import measure_ours
from ..speed.plan import Plan
from ..speed.rows import Row
from ..speed.systems import Ours, Prefixes
from ..speed.timing import in_own_thread
from ..speed.workloads import Request, Workload
from .protocol import Protocol
from .task import Task

_PAIRS_ON_GPU = 1000
_PAIRS_ON_CPU = 100


class Costs:
    """Every system is timed on the same pairs."""

    def __init__(self, task: Task, protocol: Protocol, settings: Settings) -> None:
        self._placement = choose_placement(settings.device, settings.dtype)
        self._settings = settings
        on_gpu = self._placement.on_gpu
        plan = Plan(batch_sizes=protocol.batch_sizes, vllm_options=settings.vllm_options or {})
        self._plan = replace(plan, rescore=protocol.rescore).completed(on_gpu)
        self._workload = _workload(task, protocol, settings, _PAIRS_ON_GPU if on_gpu else _PAIRS_ON_CPU)

    def of_mode(self, system: str, mode: Mode) -> Row:
        prefixes: Prefixes = "warm" if self._settings.prefix_cache else "off"
        row = Row(self._workload.name, system, "real", self._plan.tiers[0])
        measure_ours(self._job, row, Ours(mode, prefixes=prefixes, backend=self._settings.backend))
        if mode != "exact":  # the estimator is for a whole forward pass
            row.estimated_tflops = None
        return row

    def of_cross_encoder(self, name: str) -> Row:
        row = Row(self._workload.name, name, "real")
        in_own_thread(self._placement, partial(time_cross_encoder, BareJob(self._plan, self._workload), row))
        return row

    @cached_property
    def _job(self) -> Job:
        return Job(self._plan, self._workload)


def _workload(task: Task, protocol: Protocol, settings: Settings, pairs: int) -> Workload:
    queries = [query for query in task.tested if task.first_stage[query]]
    depth = max(len(task.first_stage[query]) for query in queries)
    count = min(protocol.timed_queries or math.ceil(pairs / depth), len(queries))
    chosen = random.Random(0).sample(queries, count)
    timed = [Request(task.tested[query], [task.contents[id_] for id_ in task.first_stage[query]]) for query in chosen]
    shown = {task.contents[id_]: task.shown(id_) for query in chosen for id_ in task.first_stage[query]}
    spare = [f"{timed[0].query} {number}" for number in range(2)]
    name = f"{sum(len(request.ids) for request in timed):,} pairs of {count:,} queries"
    documents = task.documents(chosen)
    return Workload(name, "dataset", settings, documents, timed, spare, None, shown, protocol.instruction)
