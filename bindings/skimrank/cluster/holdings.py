"""What the shards hold, asked as one catalogue is."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

from skimrank_engine.api.sharding import Held, Origin, check_ids

from .calls import Calls

Row = TypeVar("Row", str, tuple[bytes, str, str])


class ShardedHoldings:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls

    def held(self, ids: Sequence[str]) -> dict[str, Held]:
        return {id_: held for answer in self._calls.by_id("held", ids) for id_, held in answer.items()}

    def known(self, ids: Sequence[str]) -> set[str]:
        check_ids(ids)
        return {id_ for own in self._calls.by_id("known", ids) for id_ in own}

    def ids_from(self, origins: Sequence[Origin]) -> dict[Origin, list[str]]:
        found: dict[Origin, list[str]] = defaultdict(list)
        for answer in self._calls.everywhere("ids_from", origins):
            for origin, ids in answer.items():
                found[origin] += ids
        return dict(found)

    def ids_between(self, after: str, before: str) -> list[str]:
        return _merged(self._calls.everywhere("ids_between", after, before))

    def origins_between(self, after: tuple[bytes, str, str], before: bytes) -> list[tuple[bytes, str, str]]:
        return _merged(self._calls.everywhere("origins_between", after, before))

    def facts(self) -> dict[str, str]:
        return {name: value for own in self._calls.everywhere("store_facts") for name, value in own.items()}

    def put_facts(self, facts: Mapping[str, str]) -> None:
        self._calls.everywhere("put_store_facts", facts)


def _merged(pages: Sequence[list[Row]]) -> list[Row]:
    """Each shard gives its first page, so the list is whole only as far as the page that ends first."""
    ends = [page[-1] for page in pages if page]
    end = min(ends, default=None)
    return [] if end is None else [row for row in heapq.merge(*pages) if row <= end]
