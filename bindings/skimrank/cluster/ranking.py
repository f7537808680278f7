"""One request over the shards: scatter, gather, and then fuse and cascade once."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from skimrank_engine.api import sharding
from skimrank_engine.api.files import Document, Source
from skimrank_engine.api.values import Allowance, Result
from skimrank_engine.engine import ABANDONED, DEFAULT_WEIGHT, RankOptions
from skimrank_engine.errors import SkimrankError
from skimrank_engine.settings import Mode

from .calls import Calls
from .feeding import read_here
from .folder import by_shard


class Request:
    def __init__(
        self,
        calls: Calls,
        documents: Sequence[Document] | None,
        ids: Sequence[str] | None,
        options: RankOptions,
    ) -> None:
        if (documents is None) == (ids is None):
            raise SkimrankError("give either documents or ids")
        sharding.check_ids(ids or ())
        self._calls = calls
        self._options = options
        # A shard gives only logits: what depends on the whole list is done here.
        self._asked = replace(options, top_k=None, retriever_scores=None)
        numbered = enumerate(documents or ())
        self._sources = [read_here(document, f"document {n}", calls.limits) for n, document in numbered]
        # A document that comes with the query is routed by its content, so it too stays hot on one replica.
        self._keys = ids or [source.key for source in self._sources]
        self._basis: set[tuple[str, str]] = set()

    def charge(self, allowance: Allowance) -> None:
        owned = self._owned(range(len(self._keys)))
        arguments = {shard: (*self._candidates(own), self._asked) for shard, own in owned.items()}
        spend(self._calls, "charge", arguments, allowance)

    def rank(self, query: str) -> list[Result]:
        def score(indices: Sequence[int], mode: Mode) -> list[Result]:
            owned = self._owned(indices)
            arguments = {shard: (query, *self._candidates(own), self._asked, mode) for shard, own in owned.items()}
            results: dict[int, Result] = {}
            for shard, scored in self._calls.scatter("score", arguments, ABANDONED.get()).items():
                results.update(zip(owned[shard], scored.results, strict=True))
                self._basis.update(scored.basis)
            _require_alike(self._basis)
            return [results[index] for index in indices]

        if not self._keys:  # a bad query, or a missing readout, is refused even so
            self._calls.one(0, "score", query, None, [], self._asked, self._options.mode)
        return sharding.rank(score, len(self._keys), self._options, self._fusion_weight())

    def _owned(self, indices: Sequence[int]) -> dict[int, list[int]]:
        positions = by_shard((self._keys[index] for index in indices), len(self._calls.handles))
        return {shard: [indices[position] for position in own] for shard, own in positions.items()}

    def _candidates(self, indices: Iterable[int]) -> tuple[list[Source] | None, list[str] | None]:
        if self._sources:
            return [self._sources[index] for index in indices], None
        return None, [self._keys[index] for index in indices]

    def _fusion_weight(self) -> float:
        options = self._options
        if options.fusion_weight is not None:
            return options.fusion_weight
        if options.retriever_scores is None or not self._keys:
            return DEFAULT_WEIGHT
        # From a shard that this query needs anyway.
        weight: float = self._calls.owner(self._keys[0], "fusion_weight", options)
        return weight


def spend(calls: Calls, method: str, arguments: Mapping[int, tuple[Any, ...]], allowance: Allowance) -> None:
    """Each shard counts its part against all that is left, so no page is drawn anywhere until the sum is known."""
    left = Allowance(allowance.max_pages - allowance.pages, allowance.tokens_left)
    with_allowance = {shard: (*own, left) for shard, own in arguments.items()}
    for spent in calls.scatter(method, with_allowance, ABANDONED.get()).values():
        allowance.spend(spent.pages, spent.tokens)


def _require_alike(basis: set[tuple[str, str]]) -> None:
    differing = sorted(aspect for aspect, kinds in Counter(aspect for aspect, _ in basis).items() if kinds > 1)
    if differing == ["readout"]:
        raise SkimrankError("the shards have different readouts; unless a calibration is under way, calibrate again")
    if differing:
        raise SkimrankError(f"the shards differ in their {' and '.join(differing)}; give every node the same files")
