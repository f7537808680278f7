"""The fast query path as CUDA graphs. A small batch is bound by kernel launches, which a replay does not pay."""

import logging
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from skimrank_kernels import TRITON

from ..base.cuda import CAPTURING, lease_stream, release_stream
from ..models.decoder import Batch
from ..models.model import Model

_log = logging.getLogger("skimrank")

# Tokens. Past the last, the kernels take longer than launching them does.
BUCKETS = (64, 128, 256, 384, 512, 640, 768, 1024, 1280, 1536, 2048, 2560, 3072, 3584, 4096)
_LEAST_TOKENS_A_TILE = 3
# The host program spoils a capture if it waits for the whole card meanwhile, so one failure proves little.
_MOST_FAILURES = 3


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Batch
    outputs: Tensor  # a margin for each pair, or a state for each token


class Graphs:
    """Runs `forward` on batches that read stored prefixes and share one head, padded to the next bucket.

    The end of any graph frees the cuBLAS workspace of the stream that it was captured on (pytorch issue 193402). So
    these have a stream to themselves, and end together.
    """

    def __init__(self, forward: Callable[[Batch], Tensor], device: torch.device) -> None:
        self._forward = forward
        self._captured: dict[int, _Captured] = {}
        self._failures = 0
        self._stream = lease_stream(device)
        if self._stream:
            weakref.finalize(self, _end, self._captured, self._stream).atexit = False

    def __call__(self, batch: Batch) -> Tensor:
        tokens, tiles, pairs = len(batch.ids), len(batch.sequences.tiles), len(batch.spans)
        bucket = next((size for size in BUCKETS if tokens <= size and tiles <= size // _LEAST_TOKENS_A_TILE), None)
        # An image query's tokens are an input that no graph has.
        if bucket is None or batch.features is not None or not (captured := self.prepare(batch, bucket)):
            return self._forward(batch)
        # Rows past the batch's keep stale tokens, which nothing reads. Tiles and spans past it must be empty.
        static = captured.inputs
        static.ids[:tokens] = batch.ids
        static.positions[:, :tokens] = batch.positions
        static.sequences.tiles.zero_()[:tiles] = batch.sequences.tiles
        static.spans.zero_()[:pairs] = batch.spans
        if static.states is not None and batch.states is not None:
            static.states[:tokens] = batch.states
        captured.graph.replay()
        count = pairs if captured.outputs.dim() == 1 else tokens
        return captured.outputs[:count].clone()  # the next replay may begin before these are downloaded

    def warm_up(self, example: Batch) -> None:
        for bucket in reversed(BUCKETS):  # largest first, so that the others fit in its memory
            self.prepare(example, bucket)

    def prepare(self, example: Batch, bucket: int) -> _Captured | None:
        if bucket not in self._captured and self._stream and self._failures < _MOST_FAILURES:
            static = _padded(example, bucket)
            self._forward(static)  # compiles the kernels, which capture does not allow
            try:
                self._captured[bucket] = self._capture(static)
            except RuntimeError as error:
                _log.warning("a CUDA graph could not be captured, so this batch runs without one: %s", str(error))
                self._failures += 1
                self._captured.clear()
        return self._captured.get(bucket)

    def _capture(self, static: Batch) -> _Captured:
        """Not through `torch.cuda.graph`, which waits for the whole card and so fails during any other capture."""
        graph = torch.cuda.CUDAGraph()
        pool = next((captured.graph.pool() for captured in self._captured.values()), None)
        with CAPTURING, torch.cuda.stream(self._stream):
            # Other threads go on pinning memory meanwhile, which the default mode would count as an error.
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                outputs = self._forward(static)
            finally:
                graph.capture_end()
        return _Captured(graph, static, outputs)


def graphs_for(model: Model, forward: Callable[[Batch], Tensor]) -> Graphs | None:
    captures = model.placement.on_gpu and model.decoder.ops is TRITON
    return Graphs(forward, model.placement.device) if captures else None


def _padded(example: Batch, bucket: int) -> Batch:
    zeros, most = example.ids.new_zeros, bucket // _LEAST_TOKENS_A_TILE
    # The prefixes are left out so that the graph does not keep them alive; it finds them by address.
    sequences = replace(example.sequences, prefixes=[], tiles=zeros(most, example.sequences.tiles.shape[1]))
    states = None if example.states is None else example.states.new_zeros(bucket, example.states.shape[1])
    return replace(
        example, ids=zeros(bucket), positions=zeros(3, bucket), sequences=sequences, spans=zeros(most, 2), states=states
    )


def _end(captured: dict[int, _Captured], stream: torch.cuda.Stream) -> None:
    captured.clear()
    release_stream(stream)
