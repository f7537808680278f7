"""One request over the shards: scatter, gather, and then fuse and cascade once."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from skimrank_engine.api import sharding
from skimrank_engine.api.files import Inline, Source
from skimrank_engine.api.sharding import Pick, Unit
from skimrank_engine.api.values import Allowance, Id, Ranking, Result
from skimrank_engine.engine import ABANDONED, DEFAULT_WEIGHT, RankOptions
from skimrank_engine.errors import SkimrankError
from skimrank_engine.settings import Mode

from .calls import Calls
from .folder import by_shard
from .holdings import ShardedHoldings


class Request:
    def __init__(
        self,
        calls: Calls,
        documents: Sequence[Inline] | None,
        ids: Sequence[Id] | None,
        options: RankOptions,
    ) -> None:
        if (documents is None) == (ids is None):
            raise SkimrankError("give either documents or ids")
        self._calls = calls
        self._ids = ids
        self._options = options
        # A shard gives only logits: what depends on the whole list is done here.
        self._asked = replace(options, top_k=None, retriever_scores=None)
        if ids is None:
            self._picks = list(sharding.read_picks(documents or (), calls.limits))
            # A document that comes with the query is routed by its content, so it too stays hot on one replica.
            self._keys: Sequence[str] = [source.key for source, _ in self._picks]
        else:
            self._keys, pages = sharding.pick_ids(ids, ShardedHoldings(calls).known)
            sharding.check_ids(self._keys)
            self._picks = list(map(Pick, self._keys, pages))
        self._all = [Unit(index, None) for index in range(len(self._keys))]
        self._basis: set[tuple[str, str]] = set()

    def charge(self, allowance: Allowance) -> None:
        arguments = {shard: (*self._candidates(own), self._asked) for shard, own in self._owned(self._all).items()}
        spend(self._calls, "charge", arguments, allowance)

    def rank(self, query: str | Source) -> Ranking:
        def score(units: Sequence[Unit] | None, mode: Mode) -> list[Result]:
            owned = self._owned(self._all if units is None else units)
            arguments = {shard: (query, *self._candidates(own), self._asked, mode) for shard, own in owned.items()}
            placed = []
            for shard, scored in self._calls.scatter("score", arguments, ABANDONED.get()).items():
                self._basis.update(scored.basis)
                for result in scored.results:
                    result.index = owned[shard][result.index].candidate
                    placed.append(result)
            _require_alike(self._basis)
            return sorted(placed, key=lambda result: result.index)

        if not self._keys:  # a bad query, or a missing readout, is refused even so
            self._calls.one(0, "score", query, None, [], self._asked, self._options.mode)
        return sharding.rank(score, len(self._keys), self._options, self._fusion_weight(), self._ids)

    def _owned(self, units: Sequence[Unit]) -> dict[int, list[Unit]]:
        positions = by_shard((self._keys[unit.candidate] for unit in units), len(self._calls.handles))
        return {shard: [units[position] for position in own] for shard, own in positions.items()}

    def _candidates(self, units: Iterable[Unit]) -> tuple[list[Pick] | None, list[Pick] | None]:
        """As a shard's `documents` and `ids`."""
        picks = []
        for index, page in units:
            pick = self._picks[index]
            picks.append(pick if page is None else Pick(pick.document, page))
        return (picks, None) if self._ids is None else (None, picks)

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
