"""Benchmarks reach into an engine's parts, which the Protocol of `skimrank.Reranker.engine` hides."""

import skimrank
from skimrank_engine.engine import Engine


class Reranker(skimrank.Reranker):
    """The same reranker, with its engine typed as the one in this process."""

    engine: Engine
