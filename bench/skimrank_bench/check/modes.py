"""Each mode's logits against float32 transformers, through the Python API."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal
from unittest import mock

import torch

from skimrank_engine.settings import Mode
from skimrank_kernels.language import HAS_TRITON

from ..local import Reranker
from ..speed.forward import drop_prefixes
from ..speed.ours import TIER_BUDGETS, stray_reads
from ..speed.systems import Products
from .bounds import Scored, judge
from .expected import Logits, Variant, transformers_logits
from .sample import Kind, Sample, make_sample
from .session import Session
from .steps import Outcome, Step

REFERENCE = "transformers' logits"


@dataclass(frozen=True)
class Case:
    mode: Mode
    dtype: torch.dtype
    tier: str | None  # None: the documents come with each request, and their text is rendered
    products: Products = "plain"
    graphs: bool = False
    prefixes: Literal["cold", "warm"] | None = None  # of `exact`, with the document first

    @property
    def name(self) -> str:
        precision = {"plain": str(self.dtype).removeprefix("torch."), "fp8": "FP8", "int8": "int8"}[self.products]
        place = "graph replay" if self.graphs else f"from {self.tier}" if self.tier else "inline"
        prefixes = f" on {self.prefixes} prefixes" if self.prefixes else ""
        return f"mode {self.mode}{prefixes}, {precision}, {place}"

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return ("tokens", "images") if self.tier else ("rendered",)

    @property
    def stores_prefixes(self) -> bool:
        return self.prefixes == "warm" and self.tier == "disk"

    @property
    def scorers(self) -> tuple[Mode, ...]:
        return ("fast", "exact") if self.mode == "cascade" else (self.mode,)


def mode_cases(session: Session) -> list[Case]:
    """The most used come first."""
    usual, *other_dtypes = session.dtypes
    nearest, *farther = ["gpu", "host", "disk"] if session.placement.on_gpu else ["host", "disk"]
    modes: tuple[Mode, ...] = ("exact", "fast")
    return [
        *(Case(mode, usual, tier) for tier in (nearest, None) for mode in modes),
        Case("cascade", usual, nearest),
        Case("fast", usual, nearest, graphs=True),
        Case("exact", usual, nearest, prefixes="cold"),
        *(Case("exact", usual, tier, prefixes="warm") for tier in (nearest, *farther)),
        *(Case(mode, usual, tier) for tier in farther for mode in modes),
        *(Case(mode, usual, nearest, "int8") for mode in modes),
        Case("exact", usual, nearest, "int8", prefixes="warm"),
        *(Case(mode, torch.bfloat16, nearest, "fp8") for mode in modes),
        *(Case(mode, dtype, nearest) for dtype in other_dtypes for mode in modes),
        *(Case("exact", dtype, nearest, prefixes="warm") for dtype in other_dtypes),
    ]


def mode_step(session: Session, case: Case) -> Step:
    skip = session.lacks(case.dtype, case.products == "fp8")
    if case.graphs and not (session.placement.on_gpu and HAS_TRITON):
        skip = "graphs need a CUDA device and Triton"
    return Step(case.name, partial(_check, session, case), needs=[REFERENCE], skip=skip)


def keep_reference(session: Session, cases: Sequence[Case]) -> list[Outcome]:
    sample = _sample(session)
    variants = {
        variant: None
        for case in cases
        if not session.lacks(case.dtype, case.products == "fp8")
        for scorer in case.scorers
        for variant in _variants(session, case, scorer)
    }
    session.keep("logits", transformers_logits(session, sample, variants))
    pairs = len(sample.queries) * len(sample.plain)
    return [Outcome(REFERENCE, "noted", f"{pairs} pairs, in {len(variants)} orders and precisions")]


def _variants(session: Session, case: Case, scorer: Mode) -> tuple[Variant, Variant]:
    """What is right, and transformers with the roundings that this case makes."""
    order = "document-first" if scorer == "fast" or case.prefixes else session.profile.order
    return Variant(order), Variant(order, case.dtype, case.products, int8_keys=scorer == "fast")


def _sample(session: Session) -> Sample:
    return make_sample(session.profile, session.options.brief, session.options.seed)


def _check(session: Session, case: Case) -> Iterator[Outcome]:
    sample = _sample(session)
    # Prefixes on disk would spare the other cases from building theirs.
    store = "check-store-with-prefixes" if case.stores_prefixes else "check-store"
    settings = session.settings(
        dtype=session.placed(case.dtype).dtype_name,
        fp8=case.products == "fp8",
        int8=case.products == "int8",
        text_as="tokens" if case.tier else "pixels",
        order="document-first" if case.prefixes else None,
        prefix_cache=bool(case.prefixes) or case.mode == "cascade",
        store=session.work_dir / store if case.tier else None,
        **TIER_BUDGETS[case.tier] if case.tier else {},
    )
    with Reranker(**vars(settings)) as reranker:
        if case.mode != "exact":
            reranker.engine.readouts.use(reranker.engine.readouts.margin())
        results, faults = (_replay if case.graphs else _rank)(reranker, case, sample)
    for fault in faults:
        yield Outcome(case.name, "failed", fault)
    logits: dict[Variant, Logits] = session.kept("logits")
    expected = {scorer: [logits[variant] for variant in _variants(session, case, scorer)] for scorer in case.scorers}
    for kind in case.kinds:
        own = [(pair, result) for pair, result in results if pair[1] in sample.documents[kind]]
        yield judge(f"{case.name}: {kind}", own, expected)


def _rank(reranker: Reranker, case: Case, sample: Sample) -> tuple[Scored, list[str]]:
    documents = sample.of_kinds(case.kinds)
    ids = list(documents)
    if case.tier:
        reranker.index(documents, prefixes=case.stores_prefixes)
    if case.prefixes == "warm":
        reranker.rank(sample.queries[0], ids=ids)
    given = {"ids": ids} if case.tier else {"documents": list(documents.values())}
    rescore = len(ids) // 2
    exact = {"exact": len(ids), "cascade": rescore, "fast": 0}[case.mode]
    wanted = ["exact"] * exact + ["fast"] * (len(ids) - exact)
    results: Scored = []
    faults = []
    for query in sample.queries:
        if case.prefixes == "cold":
            drop_prefixes(reranker)
        reranker.engine.tiers.hits.clear()
        ranked = reranker.rank(query, **given, mode=case.mode, rescore=rescore)
        results += [((query, ids[result.index]), result) for result in ranked]
        if (modes := [result.mode for result in ranked]) != wanted:
            faults.append(f"its results came from {modes}, and not from {wanted}")
    # The first query brought the documents to their tier. A cascade's next ones rescore others.
    if case.tier and case.mode != "cascade" and (stray := stray_reads(reranker, case.tier, case.prefixes == "cold")):
        faults.append(stray)
    return results, faults


def _replay(reranker: Reranker, case: Case, sample: Sample) -> tuple[Scored, list[str]]:
    """Requests shrink and grow, so a graph meets the rows that a larger batch left, and graphs take turns."""
    documents = sample.of_kinds(case.kinds)
    ids = list(documents)
    reranker.index(documents)
    reranker.warm_up("fast")
    requests = [(query, part) for query in sample.queries for part in (ids, ids[:0:-1], ids[:1])]
    results: Scored = []
    with _counted_replays() as replay:
        for query, part in requests:
            results += [((query, part[result.index]), result) for result in reranker.rank(query, ids=part, mode="fast")]
    if replay.call_count < len(requests):
        return results, [f"{len(requests)} requests replayed only {replay.call_count} graphs"]
    return results, []


@contextmanager
def _counted_replays() -> Iterator[mock.Mock]:
    graph = torch.cuda.CUDAGraph
    replay = mock.Mock(wraps=graph.replay)
    with mock.patch.object(graph, "replay", lambda self: replay(self)):
        yield replay
