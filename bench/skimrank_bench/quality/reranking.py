"""skimrank as a system under test."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from skimrank_engine.base.hashing import digest
from skimrank_engine.documents import fonts
from skimrank_engine.scoring.fusion import fuse
from skimrank_engine.scoring.ranking import RankOptions
from skimrank_engine.scoring.readout import Readout
from skimrank_engine.settings import Mode, Settings

from ..local import Reranker
from ..machine import describe_machine
from .journal import Journal, Outcome
from .protocol import Protocol
from .task import Task


def rerank(
    task: Task, protocol: Protocol, variant: str, settings: Settings, journal: Journal, folder: Path
) -> Iterator[Outcome]:
    """Every mode under one set of settings."""
    if protocol.calibration_queries and set(protocol.modes) != {"exact"}:
        settings = replace(settings, readout=_calibrated(task, protocol, settings, folder))
    with Reranker(**vars(settings)) as reranker:
        engine, instruction = reranker.engine, protocol.instruction
        readout = None if set(protocol.modes) == {"exact"} else engine.readouts.require(instruction)
        weight = engine.fusion_weight(
            RankOptions(instruction=instruction, retriever_scores=[], fusion_weight=protocol.fusion_weight)
        )

        def prepare(mode: Mode) -> None:
            _index(reranker, task, task.tested, instruction)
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
            identity = digest(_identity(reranker, instruction), mode, fitted, cascade)
            return journal.complete(mode + variant, identity, task, partial(prepare, mode), partial(score, mode, fused))

        for mode in dict.fromkeys(protocol.modes):
            note = f"{readout.setting}, agreement {readout.agreement:.2f}" if readout and mode == "fast" else None
            yield (plain := outcome(mode, False))._replace(note=note)
            if protocol.fusion:
                # Fusion changes which candidates a cascade scores again; in other modes it only follows the scoring.
                fused = outcome(mode, True) if mode == "cascade" else fused_run(task, plain, weight)
                yield fused._replace(system=f"{plain.system} + fusion", note=f"weight {weight:.2f}")


def fused_run(task: Task, plain: Outcome, weight: float) -> Outcome:
    run = {}
    for query, logits in plain.run.items():
        retriever = list(task.first_stage[query].values())
        fused = fuse(list(logits.values()), retriever, weight).tolist() if logits else []
        run[query] = dict(zip(logits, fused, strict=True))
    return plain._replace(run=run)


def _identity(reranker: Reranker, instruction: str | None) -> object:
    """Weights are known by their values, so that a folder that was trained further is another system."""
    engine = reranker.engine
    settings = {name: str(value) for name, value in vars(engine.settings).items()}
    for name in ("store", "readout", "progress"):
        del settings[name]
    machine = describe_machine(engine.model.placement)
    return engine.readouts.fitted_on(instruction), settings, fonts.installed_digest(), machine


def _fitted(readout: Readout) -> object:
    return asdict(readout.setting), readout.weights.tolist(), readout.offset, readout.blank_weight


def _index(reranker: Reranker, task: Task, queries: Iterable[str], instruction: str | None) -> None:
    ids = [id_ for query in queries for id_ in task.first_stage[query]]
    reranker.index({task.contents[id_]: task.items[id_].document for id_ in ids}, instruction=instruction)


def _calibrated(task: Task, protocol: Protocol, settings: Settings, folder: Path) -> Path:
    """A readout fitted on the held-out queries, whose labels set only the fusion weight."""
    run = {query: {task.contents[id_]: s for id_, s in task.first_stage[query].items()} for query in task.held_out}
    qrels = {
        query: {task.contents[id_]: task.qrels[query].get(id_, 0) for id_ in task.first_stage[query]} for query in run
    }
    instruction, options = protocol.instruction, protocol.calibration
    with Reranker(**vars(settings)) as reranker:
        key = digest(_identity(reranker, instruction), task.held_out, run, qrels, options)
        if not (path := folder / f"readout-{key[:16]}.safetensors").exists():
            _index(reranker, task, task.held_out, instruction)
            previous = reranker.engine.readouts.find(instruction)
            calibration = reranker.calibrate(
                task.held_out, run=run, qrels=qrels, max_queries=len(run), instruction=instruction, **options
            )
            if previous:  # the store may be one that serves
                reranker.engine.readouts.save(previous)
            assert calibration.readout
            (partial_file := path.with_suffix(".partial")).write_bytes(calibration.readout.to_bytes())
            partial_file.replace(path)
    return path
