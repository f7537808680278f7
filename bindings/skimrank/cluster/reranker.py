"""The Python API over a Ray cluster."""

import atexit
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import ray.data

from skimrank_engine.api.files import Limits
from skimrank_engine.engine import AnyEngine, Documents
from skimrank_engine.errors import SkimrankError
from skimrank_engine.settings import DEFAULT_MODEL, Settings

from ..reranker import Reranker
from .deployment import ClusterOptions
from .engine import ShardedEngine


class ClusterReranker(Reranker):
    """A `Reranker` whose store is split into `shards`, each owned by one Ray Serve replica.

    It uses the cluster that `ray.init` has connected to, else the one at `address`, else a local one of its own.
    `resources` are Ray's actor options for each replica. `timeout` is how many seconds a call waits for a replica
    that is starting or down; once all have started, `outage_timeout` replaces it. With `keep_running`, `close` leaves
    the replicas for the next `ClusterReranker` to join.

    `index` also takes a `ray.data.Dataset` with the columns `id` and `document`.
    """

    def __init__(
        self,
        model: str | Path = DEFAULT_MODEL,
        *,
        store: str | Path,
        shards: int | None = None,
        address: str | None = None,
        resources: Mapping[str, Any] | None = None,
        timeout: float = 300,
        outage_timeout: float | None = None,
        keep_running: bool = False,
        limits: Limits | None = None,
        **settings: Any,
    ) -> None:
        if store is None:
            raise SkimrankError("a cluster needs a store, in a folder that all its nodes share")
        self._cluster = ClusterOptions(shards, address, resources or {}, timeout, outage_timeout, keep_running)
        super().__init__(model, store=store, limits=limits, **settings)
        # This runs before Ray's own hook, which was registered earlier. It also keeps a reranker that is dropped from
        # stopping replicas that another has joined.
        atexit.register(self.close)

    def close(self) -> None:
        atexit.unregister(self.close)
        super().close()

    def _open(self, settings: Settings, limits: Limits) -> AnyEngine:
        return ShardedEngine(settings, limits, self._cluster)

    def _rereadable(self, documents: object) -> Documents:
        if isinstance(documents, ray.data.Dataset):
            return cast(Documents, documents)
        return super()._rereadable(documents)
