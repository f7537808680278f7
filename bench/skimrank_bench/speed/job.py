"""A workload, indexed: the very pairs that skimrank scores, for peers to score too."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from skimrank import Result
from skimrank_engine.documents.source import Document
from skimrank_engine.pairs.corpus import owners_of
from skimrank_engine.runtime.interface import Pair
from skimrank_engine.scoring.routes import Route
from skimrank_engine.scoring.scorer import request_work

from ..flops import Cost
from ..local import Reranker
from .plan import Plan
from .workloads import Request, Workload, documents_like


class Job:
    def __init__(self, plan: Plan, workload: Workload) -> None:
        self.plan, self.workload = plan, workload
        # With no GPU tier the visual tokens stay on the host, and count towards no row's peak memory.
        with self.open(gpu_cache_bytes=0) as reranker:
            reranker.index(workload.documents)
            model = reranker.engine.model
            self.placement, self.profile, self.prompter = model.placement, model.profile, model.prompter
            self.windower = reranker.engine.corpus.windower
            self.warm_up, *self.timed = (
                [
                    pair
                    for batch in pair_batches(reranker, request, reranker.engine.router.whole(None))
                    for pair in batch
                ]
                for request in (workload.warm_up, *workload.timed)
            )
            last = workload.timed[-1]
            self.reference = part_logits(reranker.rank(last.query, ids=last.ids))
        self.cost = Cost(self.profile.files.read_json("config.json"))
        self.lengths = [pair_length(pair) for pairs in self.timed for pair in pairs]
        self.visual_tokens = sum(pair.window.cells.shape[1] for pairs in self.timed for pair in pairs) / workload.pairs

    @cached_property
    def documents_to_index(self) -> dict[str, Document]:
        return documents_like(
            self.workload, self.plan.index_count(self.workload.kind, self.placement.on_gpu), self.plan.seed
        )

    def open(self, **changes: Any) -> Reranker:
        return Reranker(**vars(replace(self.workload.settings, **changes)))


def pair_batches(reranker: Reranker, request: Request, route: Route) -> list[list[Pair]]:
    """As `rank` cuts them."""
    engine = reranker.engine
    prompt = route.prompt(request.query)
    candidates = engine.corpus.stored(request.ids)
    windows = [window for own in route.windows(prompt, candidates) for window in own]
    return [work.pairs for work in request_work(route, prompt, windows, owners_of(candidates), engine.batch_tokens)]


def pair_length(pair: Pair) -> int:
    return len(pair.prompt.head) + len(pair.window.ids) + len(pair.prompt.tail)


def part_logits(results: Sequence[Result]) -> list[float]:
    """One for each window, in the request's order."""
    return [part.logit for result in sorted(results, key=lambda result: result.index) for part in result.parts]


def stored_bytes(pairs: Iterable[Pair]) -> int:
    entries = (entry for pair in pairs for entry in ([pair.prefix] if pair.prefix else pair.features))
    return sum(tensor.nbytes for entry in entries for tensor in entry.tensors)
