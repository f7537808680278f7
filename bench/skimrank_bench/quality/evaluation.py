"""Every system on one collection: metrics with paired intervals, and TREC runs."""

import json
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from skimrank_engine.base.devices import choose_placement
from skimrank_engine.datasets.metrics import Interval, interval, paired_difference, per_query
from skimrank_engine.datasets.trec import Run
from skimrank_engine.errors import blame
from skimrank_engine.settings import Settings

from ..cross_encoders import check_peer
from ..machine import describe_machine
from ..speed.benchmark import quieten_transformers
from ..speed.rows import Row
from .cross_encoder import cross_encode
from .journal import Journal, Outcome
from .protocol import Protocol
from .reranking import rerank
from .task import Task, load_task


@dataclass
class Standing:
    system: str
    value: Interval
    over_first_stage: Interval | None
    over_baseline: Interval | None  # the first reranker
    wall_pps: float | None  # with the documents already encoded
    note: str | None
    run_file: str
    cost: Row | None  # with `table`


@dataclass
class Evaluation:
    dataset: str
    model: str
    measure: str
    queries: int
    calibration_queries: int
    unretrieved_queries: int
    languages: list[str]  # of the queries, where they say
    candidates: int
    machine: dict[str, Any]
    standings: list[Standing]  # the first stage, the baseline, then the others
    other_measures: dict[str, list[Standing]]

    def by_measure(self) -> list["Evaluation"]:
        tables = {self.measure: self.standings} | self.other_measures
        return [replace(self, measure=name, standings=table, other_measures={}) for name, table in tables.items()]

    def record(self) -> dict[str, Any]:
        """For JSON, with each interval's fields named."""
        return asdict(self, dict_factory=lambda fields: {name: _named(value) for name, value in fields})


def _named(value: object) -> object:
    return value._asdict() if isinstance(value, Interval) else value


class _Table:
    """The standings by one measure."""

    def __init__(self, task: Task, measure: str) -> None:
        self._task = task
        self._values: list[dict[str, float]] = []  # each system's, by query
        self.measure = measure
        self.standings: list[Standing] = []

    def add(self, outcome: Outcome, run_file: Path) -> None:
        own = per_query(outcome.run, self._task.qrels, self.measure)
        over = [paired_difference(own, self._values[index]) if index < len(self._values) else None for index in (0, 1)]
        self._values.append(own)
        speed = sum(map(len, outcome.run.values())) / outcome.seconds if outcome.seconds else None
        mean = interval(list(own.values()))
        self.standings.append(
            Standing(outcome.system, mean, over[0], over[1], speed, outcome.note, str(run_file), outcome.cost)
        )


def file_stem(name: str) -> str:
    return re.sub(r"[^\w.=-]+", "_", name)


def evaluate(name: str, protocol: Protocol, settings: Settings, output: Path) -> Evaluation:
    """Writes to the collection's own folder in `output`. Unless `settings` name a store, one is kept there too."""

    protocol.variants(settings)  # a bad setting is refused before the collection is read
    placement = choose_placement(settings.device, settings.dtype)
    for peer in protocol.cross_encoders:  # and so is a mistyped peer, which would come last
        check_peer(peer)
        quieten_transformers()
    task = load_task(name, protocol)
    folder = output / task.name
    tables = {measure: _Table(task, measure) for measure in protocol.preset.measures}
    for outcome in outcomes(task, protocol, settings, output):
        path = folder / f"{file_stem(outcome.system)}.trec"
        for table in tables.values():
            table.add(outcome, path)
        write_run(outcome.run, path)
    first, *others = tables.values()
    evaluation = Evaluation(
        task.name,
        str(settings.model),
        first.measure,
        len(task.tested),
        len(task.held_out),
        task.unretrieved,
        task.languages,
        max(map(len, task.first_stage.values())),
        describe_machine(placement),
        first.standings,
        {table.measure: table.standings for table in others},
    )
    record = evaluation.record() | {"protocol": vars(protocol), "settings": vars(settings)}
    with blame(folder, OSError):
        (folder / "results.json").write_text(json.dumps(record, indent=2, default=str) + "\n")
    return evaluation


def outcomes(task: Task, protocol: Protocol, settings: Settings, output: Path) -> Iterator[Outcome]:
    """The first stage's, then each system's."""
    variants = protocol.variants(replace(settings, store=settings.store or output / "store"))
    with blame(folder := output / task.name, OSError):
        folder.mkdir(parents=True, exist_ok=True)
    has_text = any(item.text for item in task.items.values())
    first_stage = "first stage" if protocol.run else "BM25" if has_text else "corpus order"
    yield Outcome(first_stage, {query: dict(task.first_stage[query]) for query in task.tested})
    with closing(Journal(folder / "scores.sqlite")) as journal:
        for variant, own in variants.items() if protocol.modes else ():
            yield from rerank(task, protocol, variant, own, journal, folder)
        for name in dict.fromkeys(protocol.cross_encoders):
            yield from cross_encode(task, protocol, name, settings, journal)


def write_run(run: Run, path: Path) -> None:
    """trec_eval reads scores in single precision and breaks ties by id, so a tie is written one step lower."""
    with blame(path, OSError), path.open("w", encoding="utf-8") as file:
        for query, scores in run.items():
            written = np.float32(np.inf)
            for rank, id_ in enumerate(sorted(scores, key=lambda id_: -scores[id_]), 1):
                written = min(np.float32(scores[id_]), np.nextafter(written, np.float32(-np.inf)))
                print(_unspaced(query), "Q0", _unspaced(id_), rank, float(written), path.stem, file=file)


def _unspaced(id_: str) -> str:
    """TREC's columns are split at whitespace, which a page's file name may hold."""
    return re.sub(r"\s", "%20", id_)
