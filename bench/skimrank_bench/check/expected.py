"""transformers' logits for the sample: in float32, and with each rounding that skimrank makes on purpose."""

from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

from skimrank_engine.models.shape import DecoderShape
from skimrank_engine.settings import Order
from skimrank_kernels.round_rows import FP8, TURN, rounded

from ..speed.systems import Products
from ..speed.timing import release_memory
from .sample import Sample
from .session import Session

Logits: TypeAlias = dict[tuple[str, str], float]  # by query and id


class Variant(NamedTuple):
    order: Order
    dtype: torch.dtype = torch.float32
    products: Products = "plain"
    int8_keys: bool = False  # and values


def transformers_logits(session: Session, sample: Sample, variants: Collection[Variant]) -> dict[Variant, Logits]:
    # cuDNN would otherwise run the tower's float32 convolution with 10 bits of mantissa.
    torch.backends.cudnn.allow_tf32 = False
    logits: dict[Variant, Logits] = {}
    for weights in dict.fromkeys((variant.dtype, variant.products) for variant in variants):
        logits |= _on_one_model(session, sample, [v for v in variants if (v.dtype, v.products) == weights])
        release_memory(session.placement)
    return logits


def _on_one_model(session: Session, sample: Sample, variants: list[Variant]) -> dict[Variant, Logits]:
    from .reference import Reference

    reference = Reference(session.checkpoint, dtype=variants[0].dtype, device=session.placement.device)
    layers = reference.model.get_decoder().layers
    if variants[0].products == "fp8":
        _round_products(layers, _through_fp8)
    elif variants[0].products == "int8":
        for module in reference.model.modules():
            if isinstance(module, nn.ModuleList):  # the tower's layers too
                _round_products(module, _through_int8)
    round_heads = partial(_round_heads, DecoderShape.from_config(session.config["text_config"]).head_dim)
    keys_and_values = [module for layer in layers for module in (layer.self_attn.k_proj, layer.self_attn.v_proj)]
    logits = {}
    for variant in variants:
        hooks = [module.register_forward_hook(round_heads) for module in keys_and_values if variant.int8_keys]
        logits[variant] = {
            (query, id_): reference.score(query, document, document_first=variant.order == "document-first")
            for query in sample.queries
            for id_, document in sample.plain.items()
        }
        for hook in hooks:
            hook.remove()
    return logits


@torch.no_grad()
def _round_products(layers: nn.Module, through: Callable[[Tensor], Tensor]) -> None:
    for module in layers.modules():
        if isinstance(module, nn.Linear):
            module.weight.copy_(through(module.weight))
            module.register_forward_pre_hook(lambda _, inputs: through(inputs[0]))


def _through_fp8(x: Tensor) -> Tensor:
    return rounded(x.flatten(0, -2), FP8).widened().to(x.dtype).view_as(x)


def _through_int8(x: Tensor) -> Tensor:
    """Turned by Hadamard blocks, rounded, and turned back."""
    blocks = rounded(x.flatten(0, -2), torch.int8).widened().unflatten(1, (-1, TURN))
    rows: Tensor = (blocks @ _hadamard(x.device)).flatten(1)
    return rows[:, : x.shape[-1]].to(x.dtype).reshape(x.shape)


@cache
def _hadamard(device: torch.device) -> Tensor:
    return torch.from_numpy(hadamard(TURN) * TURN**-0.5).float().to(device)


def _round_heads(head_dim: int, _module: nn.Module, _inputs: Any, states: Tensor) -> Tensor:
    """To int8 and back, with a scale for each token and head."""
    heads = states.unflatten(-1, (-1, head_dim)).float()
    scales = heads.abs().amax(-1, keepdim=True).clamp_min(1e-12) / 127
    stepped: Tensor = (heads / scales).round() * scales
    return stepped.flatten(-2).to(states.dtype)
