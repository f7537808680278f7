"""A decoder layer's weights, in the one form that the decoder runs for every family."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from skimrank_kernels.linear import Projection
from skimrank_kernels.products import Branch, Norm, Products, Weights

from ..base.devices import Placement
from .checkpoint import Checkpoint
from .description import Description, LayerParts

OUTPUT_HEAD = "lm_head.weight"


class Layer(NamedTuple):
    qk_norms: Tensor | None  # [2, head_dim]
    output_norms: Tensor | None  # [2, hidden]: of the attention's output, and of the MLP's
    qkv: Branch
    out: Projection
    mlp: Branch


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
    description: Description, checkpoint: Checkpoint, placement: Placement, products: Products, index: int
) -> Layer:
    prefix = f"{description.decoder_prefix}.layers.{index}"
    tensors = {
        group: checkpoint.joined(f"{prefix}.{name}" for name in names).to(placement.dtype)
        for group, names in _groups(description.parts).items()
    }
    if order := description.rotary.head_order:
        for name in tensors.keys() & {"qkv", "qkv_bias"}:
            rotated = tensors[name].unflatten(0, (-1, len(order)))[: -description.decoder.kv_heads]
            rotated.copy_(rotated[:, torch.tensor(order)])
    attention_norm, mlp_norm = (Norm(weight, description.eps) for weight in tensors["norms"].view(2, -1))
    qk_norms, output_norms = (
        tensors[name].view(2, -1) if name in tensors else None for name in ("qk_norms", "output_norms")
    )
    return Layer(
        qk_norms,
        output_norms,
        qkv=products.normed_linear(attention_norm, Weights(tensors["qkv"], tensors.get("qkv_bias"))),
        out=products.linear(Weights(tensors["out"])),
        mlp=products.gated_mlp(mlp_norm, tensors["gate_up"], tensors["down"]),
    )
