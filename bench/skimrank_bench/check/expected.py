"""transformers' logits for the sample: in float32, and with each rounding that skimrank makes on purpose."""

from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from skimrank_engine.models.shape import DecoderShape
from skimrank_engine.settings import Order
from skimrank_kernels.rounding import FP8, rounded

from ..speed.timing import release_memory
from .sample import Sample
from .session import Session

Logits: TypeAlias = dict[tuple[str, str], float]  # by query and id


class Variant(NamedTuple):
    order: Order
    dtype: torch.dtype = torch.float32
    fp8: bool = False  # the operands of the decoder's products
    int8: bool = False  # keys and values


def transformers_logits(session: Session, sample: Sample, variants: Collection[Variant]) -> dict[Variant, Logits]:
    # cuDNN would otherwise run the tower's float32 convolution with 10 bits of mantissa.
    torch.backends.cudnn.allow_tf32 = False
    logits: dict[Variant, Logits] = {}
    for weights in dict.fromkeys((variant.dtype, variant.fp8) for variant in variants):
        logits |= _on_one_model(session, sample, [v for v in variants if (v.dtype, v.fp8) == weights])
        release_memory(session.placement)
    return logits


def _on_one_model(session: Session, sample: Sample, variants: list[Variant]) -> dict[Variant, Logits]:
    from .reference import Reference

    reference = Reference(session.checkpoint, dtype=variants[0].dtype, device=session.placement.device)
    layers = reference.model.get_decoder().layers
    if variants[0].fp8:
        _round_products(layers)
    round_heads = partial(_round_heads, DecoderShape.from_config(session.config["text_config"]).head_dim)
    keys_and_values = [module for layer in layers for module in (layer.self_attn.k_proj, layer.self_attn.v_proj)]
    logits = {}
    for variant in variants:
        hooks = [module.register_forward_hook(round_heads) for module in keys_and_values if variant.int8]
        logits[variant] = {
            (query, id_): reference.score(query, document, document_first=variant.order == "document-first")
            for query in sample.queries
            for id_, document in sample.plain.items()
        }
        for hook in hooks:
            hook.remove()
    return logits


@torch.no_grad()
def _round_products(layers: nn.Module) -> None:
    for module in layers.modules():
        if isinstance(module, nn.Linear):
            module.weight.copy_(_through_fp8(module.weight))
            module.register_forward_pre_hook(lambda _, inputs: _through_fp8(inputs[0]))


def _through_fp8(x: Tensor) -> Tensor:
    return rounded(x.flatten(0, -2), FP8).widened().to(x.dtype).view_as(x)


def _round_heads(head_dim: int, _module: nn.Module, _inputs: Any, states: Tensor) -> Tensor:
    """To int8 and back, with a scale for each token and head."""
    heads = states.unflatten(-1, (-1, head_dim)).float()
    scales = heads.abs().amax(-1, keepdim=True).clamp_min(1e-12) / 127
    stepped: Tensor = (heads / scales).round() * scales
    return stepped.flatten(-2).to(states.dtype)
