"""The fast query path as CUDA graphs. A small batch is bound by kernel launches, which a replay does not pay."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..models.decoder import Batch

# Tokens. Past the last, the kernels take longer than launching them does.
BUCKETS = (64, 128, 256, 384, 512, 640, 768, 1024, 1280, 1536, 2048, 2560, 3072, 3584, 4096)
_LEAST_TOKENS_A_TILE = 3


class Graphs:
    """Runs `forward` on batches that read stored prefixes and share one head, padded to the next bucket."""

    def __init__(self, forward: Callable[[Batch], Tensor]) -> None:
        self._forward = forward
        self._captured: dict[int, tuple[Batch, Callable[[], Tensor]]] = {}
        self._pool: Any = None

    def __call__(self, batch: Batch) -> Tensor:
        """The result is overwritten by the next call, so it must be copied out on the same stream."""
        tokens, tiles, pairs = len(batch.ids), len(batch.sequences.tiles), len(batch.spans)
        bucket = next((size for size in BUCKETS if tokens <= size and tiles <= size // _LEAST_TOKENS_A_TILE), None)
        if bucket is None:
            return self._forward(batch)
        static, replay = self.prepare(batch, bucket)
        # Rows past the batch's keep stale tokens, which nothing reads. Tiles and spans past it must be empty.
        static.ids[:tokens], static.positions[:, :tokens] = batch.ids, batch.positions
        static.sequences.tiles.zero_()[:tiles] = batch.sequences.tiles
        static.spans.zero_()[:pairs] = batch.spans
        return replay()[:pairs]

    def prepare(self, example: Batch, bucket: int) -> tuple[Batch, Callable[[], Tensor]]:
        if bucket not in self._captured:
            zeros, most = example.ids.new_zeros, bucket // _LEAST_TOKENS_A_TILE
            # The prefixes are left out so that the graph does not keep them alive; it finds them by address.
            sequences = replace(example.sequences, prefixes=[], tiles=zeros(most, example.sequences.tiles.shape[1]))
            static = replace(
                example, ids=zeros(bucket), positions=zeros(3, bucket), sequences=sequences, spans=zeros(most, 2)
            )
            self._captured[bucket] = static, self._capture(static)
        return self._captured[bucket]

    def _capture(self, static: Batch) -> Callable[[], Tensor]:
        self._forward(static)  # compiles the kernels, which capture does not allow
        graph = torch.cuda.CUDAGraph()
        # Other threads go on pinning memory meanwhile, which the default mode would count as an error.
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            out = self._forward(static)
        self._pool = graph.pool()

        def replay() -> Tensor:
            graph.replay()
            return out

        return replay
