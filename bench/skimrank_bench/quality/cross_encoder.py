"""A sentence-transformers cross encoder as a system under test."""

from collections.abc import Iterator
from functools import cache

from skimrank_engine.base.devices import choose_placement
from skimrank_engine.errors import SkimrankError, blame
from skimrank_engine.settings import Settings

from ..cross_encoders import CrossEncoder, Pair
from ..machine import describe_machine
from ..speed.padded import batch_sizes, fastest_size
from ..speed.timing import Stopwatch
from .costs import Costs
from .journal import Journal, Outcome
from .protocol import Protocol
from .task import Task


def cross_encode(task: Task, protocol: Protocol, name: str, settings: Settings, journal: Journal) -> Iterator[Outcome]:
    """At each of the preset's lengths, as far as the model reads."""
    for variant, own in protocol.at_each_length(settings).items():
        outcome, most_tokens = _outcome(task, protocol, name, own, journal)
        cost = Costs(task, protocol, own).of_cross_encoder(name) if protocol.table else None
        yield outcome._replace(system=name + variant, cost=cost)
        if most_tokens < (own.max_length or 0):
            return


def _outcome(task: Task, protocol: Protocol, name: str, settings: Settings, journal: Journal) -> tuple[Outcome, int]:
    placement = choose_placement(settings.device, settings.dtype)
    model = CrossEncoder(name, placement, settings, protocol.instruction)

    def pairs(query: str) -> list[Pair]:
        with blame(task.name, SkimrankError):
            contents = model.contents({id_: task.shown(id_) for id_ in task.first_stage[query]})
        return [(task.tested[query], content) for content in contents.values()]

    @cache
    def batch_size() -> int:
        tried = pairs(max(task.tested, key=lambda query: len(task.first_stage[query])))

        def run(size: int, watch: Stopwatch) -> None:
            with watch:
                model.predict(tried, size)

        return fastest_size(placement, protocol.batch_sizes or batch_sizes(len(tried)), run)

    def score(query: str) -> list[float]:
        return model.predict(pairs(query), batch_size()) if task.first_stage[query] else []

    outcome = journal.complete(name, (model.identity(), describe_machine(placement)), task, batch_size, score)
    return outcome._replace(note=f"reads up to {model.most_tokens} tokens"), model.most_tokens
