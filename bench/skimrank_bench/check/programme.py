"""Every step of the check, in order."""

from functools import partial

import torch

from skimrank_engine.errors import SkimrankError

from ..machine import describe_machine
from ..speed.benchmark import quieten_transformers
from .kernels import kernel_steps
from .modes import REFERENCE, keep_reference, mode_cases, mode_step
from .session import Session
from .speed import CHECKPOINT, speed_steps
from .steps import Options, Outcome, Step, is_chosen


def make_steps(options: Options) -> list[Step]:
    quieten_transformers()
    session = Session(options)
    if session.placement.on_gpu:
        torch.cuda.set_device(session.placement.device)
    kernels = [step for dtype in session.dtypes for step in kernel_steps(session, dtype)]
    cases = [case for case in mode_cases(session) if is_chosen(case.name, options)]
    modes = [mode_step(session, case) for case in cases]
    speed = list(speed_steps(session))
    names = [step.name for step in (*kernels, *modes, *speed)]
    if unknown := [start for start in options.only if not any(name.startswith(start) for name in names)]:
        raise SkimrankError(f"no step's name starts with {unknown[0]!r}; try kernel, mode or speed")
    kernels = [step for step in kernels if is_chosen(step.name, options)]
    speed = [step for step in speed if is_chosen(step.name, options)]
    steps = [Step("machine", partial(_describe, session)), *kernels]
    if any(step.needs for step in (*modes, *speed)):
        steps.append(Step(CHECKPOINT, partial(_make_checkpoint, session), "peer"))
    if modes:
        steps.append(Step(REFERENCE, partial(keep_reference, session, cases), "peer", [CHECKPOINT]))
    return [*steps, *modes, *speed]


def _describe(session: Session) -> list[Outcome]:
    options = session.options
    machine = describe_machine(session.placement)
    model = f"{session.model}, random weights" if session.is_random else session.checkpoint.resolve().name
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items() if version)
    detail = f"{machine['device']}, {machine['dtype']}; {machine['system']}; {versions}; {model}"
    if options.brief:
        detail += "; brief, so its timings mean little"
    return [
        Outcome("machine", "noted", detail, machine | {"model": model, "brief": options.brief, "seed": options.seed})
    ]


def _make_checkpoint(session: Session) -> list[Outcome]:
    size = sum(path.stat().st_size for path in session.checkpoint.glob("*.safetensors"))
    return [Outcome(CHECKPOINT, "noted", f"{size / 1e6:,.0f} MB of weights")]
