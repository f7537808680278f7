"""A slice of a collection with its first stage: the candidates that every system ranks."""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from skimrank_engine.base.page_ids import page_id, split_page
from skimrank_engine.datasets.trec import Run, read_run
from skimrank_engine.documents.source import Document, Limits, read_source
from skimrank_engine.errors import SkimrankError

from ..datasets import Dataset, Item, owner_of
from ..peer_inputs import Shown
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
    languages: list[str]  # of the queries, where they say

    @cached_property
    def contents(self) -> dict[str, str]:
        """Each candidate's id in a store, with its page if it is one."""
        return {id_: page_id(self._stored_as[item.id], self.shown(id_).page) for id_, item in self.items.items()}

    def shown(self, id_: str) -> Shown:
        item = self.items[id_]
        page = split_page(id_) if item.id != id_ else None
        return Shown(item.document, item.text, page[1] if page else None)

    def documents(self, queries: Iterable[str]) -> dict[str, Document]:
        """What these queries need indexed."""
        items = (self.items[id_] for query in queries for id_ in self.first_stage[query])
        return {self._stored_as[item.id]: item.document for item in items}

    @cached_property
    def _stored_as(self) -> dict[str, str]:
        """A digest of each document. As its id in a store, it can never replace another."""
        documents = {item.id: item.document for item in self.items.values()}
        return {id_: "eval-" + read_source(document, repr(id_), Limits()).key for id_, document in documents.items()}


def load_task(name: str, protocol: Protocol) -> Task:
    dataset = Dataset(name, protocol.split, protocol.subset, protocol.qrels, protocol.encoding)
    if protocol.documents:
        dataset.keep_first(protocol.documents)
    given = read_run(protocol.run, encoding=protocol.encoding) if protocol.run else None
    lists = given if protocol.run else dataset.top_ranked or None
    order = [query for query in dataset.queries if lists is None or query in lists]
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
    queries = tested | held_out
    preset = protocol.preset
    # MTEB reranks the whole of each of a collection's own lists.
    takes_all = dataset.top_ranked and not (given or protocol.candidates or protocol.preset_name)
    depth = None if takes_all else preset.candidates
    run = given or dataset.bm25(queries, depth and depth + preset.drops_own_id, protocol.k1, protocol.b)
    allowed = {item.id for item in dataset} if protocol.documents else None
    first_stage = {}
    for query in queries:
        own = query if preset.drops_own_id else None
        kept = ((id_, score) for id_, score in run[query].items() if id_ != own and _is_among(id_, allowed))
        first_stage[query] = dict(islice(kept, depth))
    items = dataset.items({id_ for scores in first_stage.values() for id_ in scores})
    if not any(first_stage[query] for query in tested):
        raise SkimrankError(f"{name}: no tested query has a candidate")
    unretrieved = len(dataset.queries) - len(order)
    return Task(dataset.name, tested, held_out, unretrieved, dataset.qrels, first_stage, items, dataset.languages)


def _is_among(id_: str, documents: set[str] | None) -> bool:
    return documents is None or owner_of(id_, documents) in documents
