"""The speed benchmark a row at a time, each beside its targets."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cache, partial

import torch

from skimrank_engine.models.shape import DecoderShape

from ..speed.benchmark import time_row
from ..speed.ceilings import measure_ceilings
from ..speed.comparison import compare_rows, ratio
from ..speed.job import Job
from ..speed.plan import QUERY_TOKENS, Plan
from ..speed.rows import Row
from ..speed.systems import OURS, in_own_dtype
from ..speed.workloads import make_workload
from .session import Session
from .steps import Outcome, Role, Step
from .targets import TIMED, Against, Timed

CHECKPOINT = "checkpoint"
_CEILINGS = "speed ceilings"
_REPETITIONS = 5


def speed_steps(session: Session) -> Iterator[Step]:
    if not session.placement.on_gpu:
        yield Step("speed", list, "timing", skip="the targets are for a GPU; `skimrank bench` times a CPU")
        return
    yield Step(_CEILINGS, partial(_keep_ceilings, session), "peer")
    for timed in TIMED:
        role: Role = "timing" if timed.system in (*OURS, "indexing") else "peer"
        yield Step(timed.name, partial(_time, session, timed), role, [CHECKPOINT], _why_skipped(session, timed))


def _why_skipped(session: Session, timed: Timed) -> str | None:
    if "vllm" in timed.system:
        return "it needs the vllm extra and minutes to start: `skimrank bench -r exact -r exact-vllm -r stock-vllm`"
    if session.options.brief and (timed.workload != "passages" or timed.system.endswith("compile")):
        return "--brief leaves it out"
    if not timed.system.endswith("fp8"):
        return None
    if session.placement.dtype != torch.bfloat16:
        return "FP8 needs dtype bfloat16"
    return session.lacks(torch.bfloat16, fp8=True)


def _keep_ceilings(session: Session) -> list[Outcome]:
    shape = DecoderShape.from_config(session.config["text_config"])
    ceilings = measure_ceilings(session.placement, shape, int8=True)
    session.keep("ceilings", ceilings)
    detail = ", ".join(f"{name} {rate:,.1f}" for name, rate in ceilings.items())
    return [Outcome(_CEILINGS, "noted", detail, ceilings)]


@cache
def _job(session: Session, kind: str) -> Job:
    """The store outlives this process, so a workload is encoded only once."""
    options = session.options
    plan = Plan(str(session.checkpoint), repetitions=_REPETITIONS, seed=options.seed, work_dir=session.work_dir)
    if options.brief:
        plan = replace(plan, candidates=[2], repetitions=1, batch_sizes=[2], index_documents=2)
    plan = plan.completed(on_gpu=True)
    settings = session.settings(store=session.work_dir / "speed-store", text_as="pixels")
    (candidates,) = plan.candidate_counts(kind, on_gpu=True)
    return Job(plan, make_workload(kind, settings, candidates, QUERY_TOKENS, plan.repetitions or 1, plan.seed))


def _time(session: Session, timed: Timed) -> Iterator[Outcome]:
    job = _job(session, timed.workload)
    row = Row(job.workload.name, timed.system, "random" if session.is_random else "real", timed.tier)
    time_row(job, row)
    rows = [*(session.kept(timed.workload) or []), row]
    ceilings = session.kept("ceilings") or {}
    compare_rows(job, rows, ceilings)
    session.keep(timed.workload, rows)
    yield Outcome(timed.name, "noted", _summary(row), asdict(row))
    for against, target in timed.targets.items():
        yield beside_target(f"{timed.name}: against {against}", against, target, row, ceilings)


def _summary(row: Row) -> str:
    unit = "documents" if row.documents else "pairs"
    parts = [f"{row.wall_pps:,.0f} {unit} a second by wall clock"]
    if row.forward_pps:
        parts.append(f"{row.forward_pps:,.0f} in the forward pass")
    if row.note:
        parts.append(row.note)
    return ", ".join(parts)


def beside_target(name: str, against: Against, target: float, row: Row, ceilings: dict[str, float]) -> Outcome:
    figure = {
        "transformers": row.speedup,
        "its own dtype": row.against.get(str(in_own_dtype(row.system))),
        "the matrix rate": row.share_of_matrix_rate,
        "its forward pass": ratio(row.wall_pps, row.forward_pps),
        "the bus's rate": ratio(row.read_gb_per_second, ceilings.get("bus_gb_per_second")),
    }[against]
    form = "{:.0%}" if target < 1 else "{:.3g}x"
    figures = {"measured": figure, "target": target}
    if figure is None:
        return Outcome(name, "not run", f"{against} was not timed; target {form.format(target)}", figures)
    detail = f"{form.format(figure)}, target {form.format(target)}"
    return Outcome(name, "met" if figure >= target else "missed", detail, figures)
