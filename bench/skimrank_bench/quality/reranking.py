"""skimrank as a system under test."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from skimrank_engine.base.hashing import digest
from skimrank_engine.scoring.fusion import fuse
from skimrank_engine.scoring.ranking import RankOptions
from skimrank_engine.scoring.readout import Readout
from skimrank_engine.settings import Mode, Settings

from ..local import Reranker
from ..machine import describe_machine
from ..readouts import Examples, fitted_readout, model_identity, with_teachers_scores
from .costs import Costs
from .journal import Journal, Outcome
from .protocol import Protocol
from .task import Task


def rerank(
    task: Task, protocol: Protocol, variant: str, settings: Settings, journal: Journal, folder: Path
) -> Iterator[Outcome]:
    """Every mode under one set of settings."""
    if protocol.calibration_queries and set(protocol.modes) != {"exact"}:
        settings = replace(settings, readout=_calibrated(task, protocol, settings, folder))
    by_mode = _outcomes(task, protocol, variant, settings, journal)
    costs = Costs(task, protocol, settings) if protocol.table else None
    for mode, outcomes in by_mode.items():
        cost = costs.of_mode(outcomes[0].system, mode) if costs else None
        yield from (outcome._replace(cost=cost) for outcome in outcomes)


def _outcomes(
    task: Task, protocol: Protocol, variant: str, settings: Settings, journal: Journal
) -> dict[Mode, list[Outcome]]:
    with Reranker(**vars(settings)) as reranker:
        engine = reranker.engine
        instruction = protocol.instruction
        readout = None if set(protocol.modes) == {"exact"} else engine.readouts.require(instruction)
        weight = engine.fusion_weight(
            RankOptions(instruction=instruction, retriever_scores=[], fusion_weight=protocol.fusion_weight)
        )

        def prepare(mode: Mode) -> None:
            reranker.index(task.documents(task.tested), instruction=instruction)
            reranker.warm_up(mode, instruction)

        def score(mode: Mode, fused: bool, query: str) -> list[float]:
            first_stage = task.first_stage[query]
            results = reranker.rank(
                task.tested[query],
                ids=[task.contents[id_] for id_ in first_stage],
                mode=mode,
                instruction=instruction,
                retriever_scores=list(first_stage.values()) if fused else None,
                fusion_weight=weight,
                rescore=protocol.rescore,
            )
            results.sort(key=lambda result: result.index)
            # A cascade's logits come from two modes, and only its scores give its order.
            return [result.score if mode == "cascade" else result.logit for result in results]

        def outcome(mode: Mode, fused: bool) -> Outcome:
            fitted = _fitted(readout) if readout and mode != "exact" else None
            cascade = (protocol.rescore, weight if fused else None) if mode == "cascade" else None
            machine = describe_machine(engine.model.placement)
            identity = digest(model_identity(reranker, instruction), machine, mode, fitted, cascade)
            return journal.complete(mode + variant, identity, task, partial(prepare, mode), partial(score, mode, fused))

        by_mode = {}
        for mode in dict.fromkeys(protocol.modes):
            note = f"{readout.setting}, agreement {readout.agreement:.2f}" if readout and mode == "fast" else None
            by_mode[mode] = [(plain := outcome(mode, False))._replace(note=note)]
            if protocol.fusion:
                # Fusion changes which candidates a cascade scores again; in other modes it only follows the scoring.
                fused = outcome(mode, True) if mode == "cascade" else fused_run(task, plain, weight)
                by_mode[mode].append(fused._replace(system=f"{plain.system} + fusion", note=f"weight {weight:.2f}"))
    return by_mode


def fused_run(task: Task, plain: Outcome, weight: float) -> Outcome:
    run = {}
    for query, logits in plain.run.items():
        retriever = list(task.first_stage[query].values())
        fused = fuse(list(logits.values()), retriever, weight).tolist() if logits else []
        run[query] = dict(zip(logits, fused, strict=True))
    return plain._replace(run=run)


def _fitted(readout: Readout) -> object:
    return asdict(readout.setting), readout.weights.tolist(), readout.offset, readout.blank_weight


def _calibrated(task: Task, protocol: Protocol, settings: Settings, folder: Path) -> Path:
    """A readout fitted on the held-out queries and their labels."""
    run = {query: {task.contents[id_]: s for id_, s in task.first_stage[query].items()} for query in task.held_out}
    # A relevant document that is no candidate keeps its own id, and still counts in the ideal ranking.
    qrels = {query: {task.contents.get(id_, id_): grade for id_, grade in task.qrels[query].items()} for query in run}
    examples = Examples(task.documents(task.held_out), task.held_out, run, qrels, protocol.instruction)
    options = with_teachers_scores(protocol.calibration, task.contents.get)
    if "teacher" in options and "cascade" in protocol.modes:
        options = {**options, "allow_cascade": True}
    return fitted_readout(settings, examples, options, folder)
