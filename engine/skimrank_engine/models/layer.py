"""A decoder layer's weights, in the one form that the decoder runs for every family."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from skimrank_kernels import Ops
from skimrank_kernels.linear import Projection, gated_linear, linear

from ..base.devices import Placement
from ..base.numerics import Numerics
from .checkpoint import Checkpoint
from .description import Description, LayerParts

OUTPUT_HEAD = "lm_head.weight"


class Layer(NamedTuple):
    attention_norm: Tensor
    mlp_norm: Tensor
    qk_norms: Tensor | None  # [2, head_dim]
    output_norms: Tensor | None  # [2, hidden]: of the attention's output, and of the MLP's
    qkv: Projection
    out: Projection
    gated: Projection
    down: Projection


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
    prefix, names = (
        description.decoder_prefix,
        [name for group in _groups(description.parts).values() for name in group],
    )
    yield from (f"{prefix}.layers.{layer}.{name}" for layer in range(description.decoder.layers) for name in names)
    yield from (f"{prefix}.embed_tokens.weight", f"{prefix}.norm.weight")
    if not description.tied:
        yield OUTPUT_HEAD


def load_layer(
    description: Description, checkpoint: Checkpoint, placement: Placement, numerics: Numerics, ops: Ops, index: int
) -> Layer:
    prefix, fp8 = f"{description.decoder_prefix}.layers.{index}", numerics.products == "fp8"
    tensors = {
        group: checkpoint.joined(f"{prefix}.{name}" for name in names).to(placement.dtype)
        for group, names in _groups(description.parts).items()
    }
    if order := description.rotary.head_order:
        for name in tensors.keys() & {"qkv", "qkv_bias"}:
            rotated = tensors[name].unflatten(0, (-1, len(order)))[: -description.decoder.kv_heads]
            rotated.copy_(rotated[:, torch.tensor(order)])
    attention_norm, mlp_norm = tensors["norms"].view(2, -1)
    qk_norms, output_norms = (
        tensors[name].view(2, -1) if name in tensors else None for name in ("qk_norms", "output_norms")
    )
    return Layer(
        attention_norm,
        mlp_norm,
        qk_norms,
        output_norms,
        qkv=linear(tensors["qkv"], tensors.get("qkv_bias"), fp8),
        out=linear(tensors["out"], None, fp8),
        gated=gated_linear(tensors["gate_up"], ops, fp8),
        down=linear(tensors["down"], None, fp8),
    )
