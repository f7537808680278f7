"""A decoder layer's weights, in the one form that the decoder runs for every family."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from skimrank_kernels import Ops
from skimrank_kernels.linear import Projection
from skimrank_kernels.products import Branch, Norm, Products, Weights

from ..base.devices import Placement
from .checkpoint import Checkpoint
from .description import Description, LayerParts

Sizes: TypeAlias = dict[Tensor, Tensor]  # from a weight to the sizes of its input's channels


class Layer(NamedTuple):
    description: Description
    ops: Ops
    qk_norms: Tensor | None  # [2, head_dim]
    output_norms: Tensor | None  # [2, hidden]: of the attention's output, and of the MLP's
    qkv: Branch
    out: Projection
    mlp: Branch

    def rotated_qkv(self, x: Tensor, delta: Tensor | None, turns: Tensor) -> Tensor:
        """Adds the last layer's `delta` to `x`. Returns [tokens, heads + 2 * kv_heads, head_dim]."""
        shape = self.description.decoder
        qkv: Tensor = self.qkv(x, delta).unflatten(1, (-1, shape.head_dim))
        self.ops.rotary(qkv, turns, shape.kv_heads, self.qk_norms, self.description.eps)
        return qkv

    def finish(self, x: Tensor, mixed: Tensor) -> Tensor:
        """Adds the attention's output to `x`, and returns the MLP's."""
        attended = self._output_norm(0, self.out(mixed))
        return self._output_norm(1, self.mlp(x, attended))

    def _output_norm(self, which: int, delta: Tensor) -> Tensor:
        if self.output_norms is None:
            return delta
        return self.ops.add_norm(delta, None, self.output_norms[which], self.description.eps)


def _groups(parts: LayerParts) -> dict[str, list[str]]:
    """The tensors that are joined into each of ours."""
    projections = [f"self_attn.{name}_proj" for name in "qkv"]
    weights = {
        "norms": ["input_layernorm", "post_attention_layernorm"],
        "qk_norms": ["self_attn.q_norm", "self_attn.k_norm"] if parts.qk_norm else [],
        "output_norms": ["post_self_attn_layernorm", "post_mlp_layernorm"] if parts.output_norms else [],
        "qkv": projections,
        "out": ["self_attn.o_proj"],
        "gate_up": ["mlp.gate_up_proj"] if parts.fused_gate_up else ["mlp.gate_proj", "mlp.up_proj"],
        "down": ["mlp.down_proj"],
    }
    groups = {group: [f"{name}.weight" for name in names] for group, names in weights.items() if names}
    return groups | ({"qkv_bias": [f"{name}.bias" for name in projections]} if parts.qkv_bias else {})


def tensor_names(description: Description) -> Iterator[str]:
    prefix = description.decoder_prefix
    names = [name for group in _groups(description.parts).values() for name in group]
    yield from (f"{prefix}.layers.{layer}.{name}" for layer in range(description.decoder.layers) for name in names)
    yield from (f"{prefix}.embed_tokens.weight", f"{prefix}.norm.weight")


def read_layer(description: Description, checkpoint: Checkpoint, placement: Placement, index: int) -> dict[str, Tensor]:
    prefix = f"{description.decoder_prefix}.layers.{index}"
    tensors = {
        group: checkpoint.joined(f"{prefix}.{name}" for name in names).to(placement.dtype)
        for group, names in _groups(description.parts).items()
    }
    if order := description.rotary.head_order:
        for name in tensors.keys() & {"qkv", "qkv_bias"}:
            rotated = tensors[name].unflatten(0, (-1, len(order)))[: -description.decoder.kv_heads]
            rotated.copy_(rotated[:, torch.tensor(order)])
    return tensors


def make_layer(
    description: Description, tensors: dict[str, Tensor], ops: Ops, products: Products, sizes: Sizes
) -> Layer:
    def weights(name: str) -> Weights:
        return Weights(tensors[name], tensors.get(f"{name}_bias"), sizes.get(tensors[name]))

    attention_norm, mlp_norm = (Norm(weight, description.eps) for weight in tensors["norms"].view(2, -1))
    qk_norms, output_norms = (
        tensors[name].view(2, -1) if name in tensors else None for name in ("qk_norms", "output_norms")
    )
    return Layer(
        description,
        ops,
        qk_norms,
        output_norms,
        qkv=products.normed_linear(attention_norm, weights("qkv")),
        out=products.linear(weights("out")),
        mlp=products.gated_mlp(mlp_norm, weights("gate_up"), weights("down")),
    )
