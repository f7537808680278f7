"""The one decoder, over a packed batch with no padding. Layers are loaded when a pass first needs them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from skimrank_kernels import ops_for
from skimrank_kernels.sequences import Sequences

from ..base.devices import Placement
from ..base.numerics import PRODUCTS, Numerics
from .checkpoint import Checkpoint
from .description import Description
from .layer import Layer, make_layer, read_layer
from .rehearsal import Rehearsal
from .segment import Segment
from .turns import Turner


@dataclass(frozen=True)
class Batch:
    ids: Tensor  # [tokens]
    positions: Tensor  # [3, tokens]: time, row, column
    sequences: Sequences
    shared: Tensor  # [layers, rows, 2 * kv_heads, head_dim]: keys and values of the prompts' heads
    fresh: int  # the batch starts with this many tokens of heads, which fill the start of `shared` as they run
    visual_rows: Tensor  # [visual tokens]
    features: Tensor | None  # [mergers, visual tokens, hidden]
    read_rows: Tensor | None  # the rows that the last layer must finish; None is all
    spans: Tensor  # [pairs, 2]: each pair's first row and count among the read rows
    first: int = 0  # the layer to start at, which is also the first that the prefixes hold
    states: Tensor | None = None  # [tokens, hidden]: the residual stream there, in place of the ids' embeddings

    def read(self, rows: Tensor) -> Tensor:
        return rows if self.read_rows is None else rows.index_select(0, self.read_rows)


class Decoder:
    def __init__(
        self,
        description: Description,
        checkpoint: Checkpoint,
        placement: Placement,
        numerics: Numerics,
        script: Segment | None,
    ) -> None:
        """With a `script`, each layer rehearses it as it loads."""
        self.description, self.shape, self.placement = description, description.decoder, placement
        self.ops, self._checkpoint = ops_for(placement.device, placement.dtype), checkpoint
        self._products = PRODUCTS[numerics.products](self.ops, placement.device, placement.dtype)
        self.turns = Turner(description.rotary, placement.device)
        self._script = script
        self.layers: list[Layer] = []

    @cached_property
    def _embeddings(self) -> Tensor:
        return self._checkpoint[self.description.embeddings].to(self.placement.device)

    @cached_property
    def _rehearsal(self) -> Rehearsal | None:
        if (script := self._script) is None:
            return None
        ids, positions = (torch.tensor(array, device=self.placement.device) for array in (script.ids, script.positions))
        return Rehearsal(self.description, int(script.ids[0]), self._look_up(ids), self.turns(positions))

    def load(self, depth: int) -> None:
        while len(self.layers) < depth:
            index = len(self.layers)
            tensors = read_layer(self.description, self._checkpoint, self.placement, index)
            sizes = self._rehearsal.run_layer(index, tensors) if self._rehearsal else {}
            self.layers.append(make_layer(self.description, tensors, self.ops, self._products, sizes))

    def run(
        self, batch: Batch, depth: int, on_state: Callable[[Tensor, Tensor], None] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The read rows after `depth` layers, as the residual stream and the last delta, not yet added to it.

        `on_state` sees what this would return at each depth.
        """
        self.load(depth)
        x, turns = self._embed(batch)
        delta = None
        for index in range(batch.first, depth):
            last = index == depth - 1
            mixed = self._attend(batch, index, self._qkv(batch, index, x, delta, turns))
            if last:
                x, mixed = batch.read(x), batch.read(mixed)
            delta = self.layers[index].finish(x, mixed)
            if on_state:
                on_state(*((x, delta) if last else (batch.read(x), batch.read(delta))))
        assert delta is not None
        return x, delta

    def keys(self, batch: Batch, depth: int) -> Iterator[Tensor]:
        """Each layer's keys and values, [tokens, 2 * kv_heads, head_dim]. The last layer goes no further."""
        self.load(depth)
        x, turns = self._embed(batch)
        delta = None
        for index in range(depth):
            qkv = self._qkv(batch, index, x, delta, turns)
            yield qkv[:, self.shape.heads :]
            if index < depth - 1:
                delta = self.layers[index].finish(x, self._attend(batch, index, qkv))

    def _embed(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The residual stream, and each token's rotary cosines and sines."""
        if batch.states is not None:
            return batch.states, self.turns(batch.positions)
        x = self._look_up(batch.ids)
        if batch.features is not None:
            x.index_copy_(0, batch.visual_rows, batch.features[0].to(x.dtype))
        return x, self.turns(batch.positions)

    def _look_up(self, ids: Tensor) -> Tensor:
        return self._embeddings.index_select(0, ids).to(self.placement.residual_dtype)

    def _qkv(self, batch: Batch, index: int, x: Tensor, delta: Tensor | None, turns: Tensor) -> Tensor:
        """Adds the last layer's `delta` to `x`. Returns [tokens, heads + 2 * kv_heads, head_dim]."""
        if batch.features is not None and 0 < index < len(batch.features):  # DeepStack
            x.index_add_(0, batch.visual_rows, batch.features[index].to(x.dtype))
        qkv = self.layers[index].rotated_qkv(x, delta, turns)
        if batch.fresh:
            states = qkv[: batch.fresh, self.shape.heads :]
            if self._rehearsal:
                self._rehearsal.restore_first(
                    index, states, batch.ids[: batch.fresh], batch.positions[:, : batch.fresh]
                )
            batch.shared[index, : batch.fresh] = states
        return qkv

    def _attend(self, batch: Batch, index: int, qkv: Tensor) -> Tensor:
        return self.ops.attention(qkv, batch.sequences, self.shape.kv_heads, batch.shared[index], index - batch.first)
