"""skimrank's forward pass alone, with what it computes and what it reads."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain
from typing import NamedTuple, cast

from skimrank_engine.runtime.interface import Exit, Pair
from skimrank_engine.runtime.native import NativeBackend, Runner
from skimrank_engine.scoring.routes import Route

from ..local import Reranker
from .executed import building_flops, executed_flops
from .job import Job, pair_batches, stored_bytes
from .rows import Row
from .systems import Ours
from .timing import Stopwatch, clocked
from .workloads import Request


class _Pass(NamedTuple):
    route: Route
    request: Request  # what it scores


def time_forward(job: Job, row: Row, ours: Ours, reranker: Reranker) -> None:
    """Only on the nearest tier: the forward pass is the same wherever its inputs came from."""
    engine = reranker.engine
    is_timed = row.tier == job.plan.tiers[0]
    flops = size = seconds = 0.0
    for request, whole in zip(job.workload.timed, job.timed, strict=True):
        for route, scored in _passes(job, ours, reranker, request):
            builds = ours.prefixes == "cold" and route.prefixes is not None
            if builds:
                drop_prefixes(reranker)
            batches, fetching = clocked(partial(pair_batches, reranker, scored, route))
            pairs = list(chain(*batches))
            flops += executed_flops(job.cost.shape, pairs, route)
            # A cascade may score any document again, so every one is stored in both forms.
            stored = pairs if scored is request else chain(*pair_batches(reranker, request, route))
            if route.prefixes and not builds:
                size += sum(route.prefixes.entry_bytes(pair.window) for pair in stored)
            else:
                size += stored_bytes(whole if builds else stored)
            if builds:
                flops += building_flops(job.cost.shape, pairs)
                seconds += fetching
            if is_timed:
                runner = cast(NativeBackend, engine.backend).runner(route.exit)
                seconds += engine.scheduler.call(
                    partial(_forward, runner, route.exit, batches, Stopwatch(job.placement))
                )
    if is_timed:
        row.set_forward(seconds, flops, job.workload.pairs)
    row.stored_bytes = size / job.workload.pairs
    if ours.mode != "cascade":
        row.read_gb_per_second = row.stored_bytes * (row.wall_pps or 0) / 1e9


def drop_prefixes(reranker: Reranker) -> None:
    """Those of `exact`, from memory. The visual tokens stay."""
    for tier in (reranker.engine.tiers.gpu, reranker.engine.tiers.host):
        tier.drop(lambda entry: entry.priority == "spare")


def _passes(job: Job, ours: Ours, reranker: Reranker, request: Request) -> Iterator[_Pass]:
    instruction = job.workload.instruction
    choose = partial(reranker.engine.router.choose, request.query, instruction)
    in_exact = request.ids
    if ours.mode != "exact":  # `fast` too scores exactly where that costs less
        results = job.rank(reranker, request, ours.mode)
        in_exact = [request.ids[result.index] for result in results if result.mode == "exact"]
    if len(in_exact) == len(request.ids):
        yield _Pass(choose(None)[0], request)
        return
    yield _Pass(choose(reranker.engine.readouts.require(instruction))[0], request)
    if in_exact:
        yield _Pass(choose(None)[0], Request(request.query, in_exact))


def _forward(runner: Runner, exit_: Exit, batches: Sequence[Sequence[Pair]], watch: Stopwatch) -> float:
    """Packing is timed where it runs the layers under the band, or decodes."""
    packing = watch if exit_.stand_in or exit_.codec else nullcontext()
    for batch in batches:
        with packing:
            packed = runner.pack(batch)
        with watch:
            runner.forward(packed)
    return watch.seconds()
