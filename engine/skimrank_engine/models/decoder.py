"""The one decoder, over a packed batch with no padding. Layers are loaded when a pass first needs them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from skimrank_kernels import ops_for
from skimrank_kernels.linear import Linear
from skimrank_kernels.sequences import Sequences

from ..devices import Placement
from .checkpoint import Checkpoint
from .description import Description

OUTPUT_HEAD = "lm_head.weight"

_NORMS = ("input_layernorm", "post_attention_layernorm")
_QK_NORMS = ("self_attn.q_norm", "self_attn.k_norm")
_LINEARS = (
    ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    ("self_attn.o_proj",),
    ("mlp.gate_proj", "mlp.up_proj"),
    ("mlp.down_proj",),
)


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

    def read(self, rows: Tensor) -> Tensor:
        return rows if self.read_rows is None else rows.index_select(0, self.read_rows)


class _Layer(NamedTuple):
    attention_norm: Tensor
    mlp_norm: Tensor
    qk_norms: Tensor | None
    qkv: Linear
    out: Linear
    gate_up: Linear
    down: Linear


def tensor_names(description: Description) -> Iterator[str]:
    modules = [*_NORMS, *(_QK_NORMS if description.qk_norm else ()), *(name for group in _LINEARS for name in group)]
    prefix = description.decoder_prefix
    yield from (
        f"{prefix}.layers.{layer}.{name}.weight" for layer in range(description.decoder.layers) for name in modules
    )
    yield from (f"{prefix}.embed_tokens.weight", f"{prefix}.norm.weight")
    if not description.tied:
        yield OUTPUT_HEAD


class Decoder:
    def __init__(self, description: Description, checkpoint: Checkpoint, placement: Placement) -> None:
        self.description, self.shape, self.placement = description, description.decoder, placement
        self.ops, self._checkpoint = ops_for(placement.device), checkpoint
        self._frequencies = torch.tensor(description.rotary.frequencies, device=placement.device)
        self._axes = torch.tensor(description.rotary.axes, device=placement.device)
        self.layers: list[_Layer] = []

    @cached_property
    def _embeddings(self) -> Tensor:
        return self._weight("embed_tokens").to(self.placement.device)

    def margin_weights(self, yes: int, no: int) -> Tensor:
        """Readout weights [2, hidden] that give the yes logit minus the no logit: two rows of the vocabulary."""
        head = self._checkpoint[OUTPUT_HEAD] if OUTPUT_HEAD in self._checkpoint.shapes else self._weight("embed_tokens")
        margin = (head[yes].float() - head[no].float()).cpu() * self._weight("norm").float()
        return torch.stack([margin, torch.zeros_like(margin)])

    def load(self, depth: int) -> None:
        while len(self.layers) < depth:
            self.layers.append(self._load_layer(len(self.layers)))

    def run(
        self,
        batch: Batch,
        depth: int,
        on_keys: Callable[[int, Tensor], None] | None = None,
        on_state: Callable[[Tensor, Tensor], None] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The read rows after `depth` layers, as the residual stream and the last delta, not yet added to it.

        `on_keys` sees each layer's keys and values; `on_state` sees what this would return at each depth.
        """
        self.load(depth)
        ops, shape, eps = self.ops, self.shape, self.description.eps
        x = self._embeddings.index_select(0, batch.ids).to(self.placement.residual_dtype)
        if batch.features is not None:
            x.index_copy_(0, batch.visual_rows, batch.features[0].to(x.dtype))
        angles = batch.positions.T.index_select(1, self._axes) * self._frequencies
        turns = torch.cat([angles.cos(), angles.sin()], dim=1)
        delta = None
        for index, layer in enumerate(self.layers[:depth]):
            last = index == depth - 1
            qkv = layer.qkv(ops.add_norm(x, delta, layer.attention_norm, eps)).unflatten(1, (-1, shape.head_dim))
            ops.rotary(qkv, turns, shape.kv_heads, layer.qk_norms, eps)
            if batch.fresh:
                batch.shared[index, : batch.fresh] = qkv[: batch.fresh, shape.heads :]
            if on_keys:
                on_keys(index, qkv[:, shape.heads :])
            mixed = ops.attention(qkv, batch.sequences, shape.kv_heads, batch.shared[index], index)
            if last:
                x, mixed = batch.read(x), batch.read(mixed)
            delta = layer.down(ops.swiglu(layer.gate_up(ops.add_norm(x, layer.out(mixed), layer.mlp_norm, eps))))
            if on_state:
                on_state(*((x, delta) if last else (batch.read(x), batch.read(delta))))
            # DeepStack. Read rows are never visual, so the last layer has no use for it.
            if not last and batch.features is not None and index + 1 < len(batch.features):
                x.index_add_(0, batch.visual_rows, batch.features[index + 1].to(x.dtype))
        assert delta is not None
        return x, delta

    def _weight(self, name: str) -> Tensor:
        return self._checkpoint[f"{self.description.decoder_prefix}.{name}.weight"]

    def _load_layer(self, index: int) -> _Layer:
        def joined(*names: str) -> Tensor:
            prefix = f"{self.description.decoder_prefix}.layers.{index}"
            return self.placement.put(self._checkpoint.joined(f"{prefix}.{name}.weight" for name in names))

        qk_norms = joined(*_QK_NORMS).view(2, -1) if self.description.qk_norm else None
        return _Layer(joined(_NORMS[0]), joined(_NORMS[1]), qk_norms, *(Linear(joined(*group)) for group in _LINEARS))
