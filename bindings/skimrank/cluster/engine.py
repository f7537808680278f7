"""What stands in for the single-process `Engine`: scatter, gather, and then fuse and cascade once."""

from collections import Counter
from collections.abc import Sequence

from skimrank_engine.documents.source import Document, Limits, Source
from skimrank_engine.errors import SkimrankError, UnknownIdError, listed
from skimrank_engine.runtime.scheduler import ABANDONED
from skimrank_engine.scoring import fusion, ranking
from skimrank_engine.scoring.ranking import RankOptions
from skimrank_engine.scoring.results import Result
from skimrank_engine.settings import Mode
from skimrank_engine.store.store import check_ids

from .calls import Calls
from .feeding import read_here
from .folder import by_shard


class ShardedEngine:
    def __init__(self, calls: Calls, limits: Limits) -> None:
        self._calls, self._limits, self._shards = calls, limits, len(calls.handles)

    def rank(
        self, query: str, documents: Sequence[Document] | None, ids: Sequence[str] | None, options: RankOptions
    ) -> list[Result]:
        keys, sources = self._candidates(documents, ids)
        # A shard gives only logits: what depends on the whole list is done here.
        asked = RankOptions(
            mode=options.mode,
            instruction=options.instruction,
            max_document_tokens=options.max_document_tokens,
            adapter=options.adapter,
        )
        basis: set[tuple[str, str]] = set()

        def score(indices: Sequence[int], mode: Mode) -> list[Result]:
            positions = by_shard((keys[index] for index in indices), self._shards)
            owned = {shard: [indices[position] for position in own] for shard, own in positions.items()}
            arguments = {
                shard: (query, [sources[n] for n in own], None, asked, mode)
                if sources
                else (query, None, [keys[n] for n in own], asked, mode)
                for shard, own in owned.items()
            }
            results: dict[int, Result] = {}
            for shard, scored in self._calls.scatter("score", arguments, ABANDONED.get()).items():
                results.update(zip(owned[shard], scored.results, strict=True))
                basis.update(scored.basis)
            _require_alike(basis)
            return [results[index] for index in indices]

        return ranking.rank(score, len(keys), options, self._fusion_weight(keys, options))

    def delete(self, ids: Sequence[str]) -> None:
        ids, _ = self._candidates(None, ids)
        owned = {shard: ([ids[n] for n in own],) for shard, own in by_shard(ids, self._shards).items()}
        known = {id_ for answer in self._calls.scatter("known", owned).values() for id_ in answer}
        if unknown := [id_ for id_ in ids if id_ not in known]:
            raise UnknownIdError(f"unknown id: {listed(unknown)}")
        self._calls.scatter("delete", owned)

    def warm_up(self, mode: Mode, instruction: str | None) -> None:
        self._calls.everywhere("warm_up", mode, instruction)

    def _candidates(
        self, documents: Sequence[Document] | None, ids: Sequence[str] | None
    ) -> tuple[list[str], list[Source]]:
        """A document that comes with the query is routed by its content, so it too stays hot on one replica."""
        if (documents is None) == (ids is None):
            raise SkimrankError("give either documents or ids")
        if ids is not None:
            check_ids(ids)
            return list(ids), []
        sources = [read_here(document, f"document {n}", self._limits) for n, document in enumerate(documents or ())]
        return [source.key for source in sources], sources

    def _fusion_weight(self, keys: Sequence[str], options: RankOptions) -> float:
        if options.fusion_weight is not None:
            return options.fusion_weight
        if options.retriever_scores is None or not keys:
            return fusion.DEFAULT_WEIGHT
        (shard,) = by_shard(keys[:1], self._shards)  # one that this query needs anyway
        weight: float = self._calls.one(shard, "fusion_weight", options)
        return weight


def _require_alike(basis: set[tuple[str, str]]) -> None:
    differing = sorted(aspect for aspect, kinds in Counter(aspect for aspect, _ in basis).items() if kinds > 1)
    if differing == ["readout"]:
        raise SkimrankError("the shards have different readouts; unless a calibration is under way, calibrate again")
    if differing:
        raise SkimrankError(f"the shards differ in their {' and '.join(differing)}; give every node the same files")
