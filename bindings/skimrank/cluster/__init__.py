"""One store split into shards, each served by a replica on Ray. docs/cluster.md describes it."""

from importlib import import_module
from typing import TYPE_CHECKING

from skimrank_engine.api.values import require

require("ray", "ray")

from .calls import ShardDownError  # noqa: E402

__all__ = ["ClusterReranker", "ShardDownError"]

if TYPE_CHECKING:
    from .reranker import ClusterReranker
else:
    # Imported on first use: Ray Data's workers import this package, and have no use for torch.
    def __getattr__(name: str) -> object:
        if name != "ClusterReranker":
            raise AttributeError(f"module 'skimrank.cluster' has no attribute {name!r}")
        return import_module(".reranker", __name__).ClusterReranker
