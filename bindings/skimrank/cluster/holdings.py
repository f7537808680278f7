"""What the shards hold, asked as one catalogue is."""

import heapq
from collections import defaultdict
from collections.abc import Sequence

from skimrank_engine.api.sharding import Held, Origin, check_ids

from .calls import Calls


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
        """Each shard gives its first page, so the list is whole only as far as the page that ends first."""
        pages = [page for page in self._calls.everywhere("ids_between", after, before) if page]
        end = min((page[-1] for page in pages), default="")
        return [id_ for id_ in heapq.merge(*pages) if id_ <= end]
