"""A slice of a collection with its first stage: the candidates that every system ranks."""

import random
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from skimrank_engine.datasets.trec import Run, read_run
from skimrank_engine.documents.source import Limits, read_source
from skimrank_engine.errors import SkimrankError

from ..datasets import Dataset, Item
from .protocol import Protocol


@dataclass
class Task:
    name: str
    tested: dict[str, str]
    held_out: dict[str, str]  # for calibration; none has the id or the text of a tested query
    unretrieved: int  # judged queries that the run lacks, which are left out as trec_eval leaves them out
    qrels: Run
    first_stage: Run  # best first
    items: dict[str, Item]  # only the candidates

    @cached_property
    def contents(self) -> dict[str, str]:
        """A digest of each candidate. As its id in a store, it can never replace another document."""
        return {id_: "eval-" + read_source(item.document, repr(id_), Limits()).key for id_, item in self.items.items()}


def load_task(name: str, protocol: Protocol) -> Task:
    dataset = Dataset(name, protocol.split, protocol.subset, protocol.qrels, protocol.encoding)
    if protocol.documents:
        dataset.keep_first(protocol.documents)
    given = read_run(protocol.run, encoding=protocol.encoding) if protocol.run else None
    order = [query for query in dataset.queries if given is None or query in given]
    if protocol.seed is not None:
        random.Random(protocol.seed).shuffle(order)
    held_out = {query: dataset.queries[query] for query in order[::-1][: protocol.calibration_queries]}
    seen = set(held_out.values())
    rest = [query for query in order if dataset.queries[query] not in seen]
    if not (tested := {query: dataset.queries[query] for query in rest[: protocol.queries]}):
        raise SkimrankError(
            f"{name}: no query is left to test: {len(dataset.queries)} are judged, {len(order)} of those have "
            f"candidates, and {len(held_out)} are held out for calibration"
        )
    queries, preset = tested | held_out, protocol.preset
    run = given or dataset.bm25(queries, preset.candidates + preset.drops_own_id, protocol.k1, protocol.b)
    allowed = {item.id for item in dataset} if protocol.documents else None
    first_stage = {}
    for query in queries:
        own = query if preset.drops_own_id else None
        kept = ((id_, score) for id_, score in run[query].items() if id_ != own and (not allowed or id_ in allowed))
        first_stage[query] = dict(islice(kept, preset.candidates))
    items = dataset.items({id_ for scores in first_stage.values() for id_ in scores})
    return Task(dataset.name, tested, held_out, len(dataset.queries) - len(order), dataset.qrels, first_stage, items)
