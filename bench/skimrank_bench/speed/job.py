"""A workload, indexed: the very pairs that skimrank scores, for peers to score too."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from skimrank import Result
from skimrank_engine.base.devices import choose_placement
from skimrank_engine.base.hashing import digest
from skimrank_engine.documents.source import Document
from skimrank_engine.pairs.corpus import owners_of
from skimrank_engine.runtime.interface import Pair
from skimrank_engine.scoring.routes import Route
from skimrank_engine.scoring.scorer import request_work
from skimrank_engine.settings import Mode

from ..flops import Cost
from ..local import Reranker
from ..readouts import keep, model_identity
from .plan import Plan
from .rows import Row
from .workloads import Request, Workload, documents_like

# An RMS from this many pairs is known to about a tenth.
_COMPARED_PAIRS = 48
_OF_VLLM = ("adapters", "tensor_parallel_size", "gpu_memory_utilization", "vllm_options")


class BareJob:
    """All that a peer with a model of its own needs. It loads none."""

    def __init__(self, plan: Plan, workload: Workload) -> None:
        self.plan = plan
        self.workload = workload
        self.placement = choose_placement(workload.settings.device, workload.settings.dtype)
        self.batch_sizes: dict[str, int] = {}  # that each peer's search found, for its later rounds


class Job(BareJob):
    def __init__(self, plan: Plan, workload: Workload) -> None:
        super().__init__(plan, workload)
        self.float32: list[list[float]] = []  # the first timed queries' logits, once `score_in_float32` has run
        self.hints: dict[str, str] = {}  # OpenVINO's, as its first round found them
        # With no GPU tier the visual tokens stay on the host, and count towards no row's peak memory.
        with self.open(gpu_cache_bytes=0) as reranker:
            reranker.index(workload.documents, instruction=workload.instruction)
            engine = reranker.engine
            self.profile = engine.model.profile
            self.prompter = engine.model.prompter
            self._identity = model_identity(reranker, workload.instruction)
            self.decoder_key = engine.model.identity.decoder_weights
            self.windower = engine.corpus.windower
            self.has_prefixes = engine.router.exact(workload.instruction).prefixes is not None
            requests = workload.warm_up, *workload.timed
            self.warm_up, *self.timed = (self._pairs(reranker, request) for request in requests)
            self.reference = self._logits(reranker, workload.timed[-1])
        self.cost = Cost(self.profile.files.read_json("config.json"))
        self.lengths = [pair_length(pair) for pairs in self.timed for pair in pairs]
        self.visual_tokens = sum(pair.window.cells.shape[1] for pairs in self.timed for pair in pairs) / workload.pairs

    def score_in_float32(self) -> None:
        """The vision tower too, and with no prefix. That is slow, so the work folder keeps the logits."""
        timed = self.workload.timed
        requests = timed[: math.ceil(_COMPARED_PAIRS / len(timed[0].ids))]
        windows = [[pair.window.key for pair in pairs] for pairs in self.timed[: len(requests)]]
        path = Path(str(self.plan.work_dir), f"float32-{digest(self._identity, requests, windows)[:16]}.json")
        if not path.exists():
            with self.open(dtype="float32", prefix_cache=False, gpu_cache_bytes=0) as reranker:
                logits = [self._logits(reranker, request) for request in requests]
            keep(path, json.dumps(logits).encode())
        self.float32 = json.loads(path.read_bytes())

    def judge(self, row: Row, logits: Sequence[Sequence[float]], is_exact: bool = True) -> None:
        """`logits` are each timed query's. A mode that is not exact may cut long documents into other windows."""
        if is_exact:
            row.set_difference(logits[-1], self.reference)
        compared = logits[: len(self.float32)]
        if compared and list(map(len, compared)) == list(map(len, self.float32)):
            row.set_error(list(chain(*compared)), list(chain(*self.float32)))

    @cached_property
    def documents_to_index(self) -> dict[str, Document]:
        return documents_like(
            self.workload, self.plan.index_count(self.workload.kind, self.placement.on_gpu), self.plan.seed
        )

    def open(self, **changes: Any) -> Reranker:
        """On the native backend, unless the changes say otherwise."""
        settings = self.workload.settings
        if settings.backend == "vllm" and changes.get("backend") != "vllm":
            changes = dict.fromkeys(_OF_VLLM) | {"backend": "native"} | changes
        return Reranker(**vars(replace(settings, **changes)))

    def rank(self, reranker: Reranker, request: Request, mode: Mode = "exact") -> list[Result]:
        instruction = self.workload.instruction
        return reranker.rank(
            request.query, ids=request.ids, mode=mode, instruction=instruction, rescore=self.plan.rescore
        )

    def _pairs(self, reranker: Reranker, request: Request) -> list[Pair]:
        """With their visual tokens. Their prompt says how much of its tail skimrank's prefixes hold."""
        router = reranker.engine.router
        _, prompt = router.choose(request.query, self.workload.instruction, None)
        batches = pair_batches(reranker, request, router.whole(self.workload.instruction))
        return [pair._replace(prompt=prompt) for pair in chain(*batches)]

    def _logits(self, reranker: Reranker, request: Request) -> list[float]:
        return part_logits(self.rank(reranker, request))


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
    """Of their visual tokens, or of the token ids of text that has none."""
    return sum(
        sum(tensor.nbytes for entry in pair.features for tensor in entry.tensors) or pair.window.ids.nbytes
        for pair in pairs
    )
