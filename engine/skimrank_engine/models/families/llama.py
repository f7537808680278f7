"""Llama, and what the other text-only families share with it. No one reranker is built on it, so it has no prompt."""

from typing import Any

from ...documents.geometry import PageFormat
from ...errors import SkimrankError
from ..description import Description, LayerParts
from ..rotary import text_rotary
from ..shape import DecoderShape

MODEL_TYPES = ("llama",)

# transformers leaves a nested configuration's default values out of its file.
DEFAULTS = {
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10_000.0,
}
_HEADS = ("ForCausalLM", "ForSequenceClassification")
# Pages are only counted, never drawn.
_PAGE = PageFormat(cell=32, text_side=896, min_pixels=4096, max_pixels=1_310_720)


def describe(config: dict[str, Any], _: dict[str, Any]) -> Description:
    config = DEFAULTS | config
    stock = [f"{config['model_type']}{head}".lower() for head in _HEADS]
    if others := [name for name in config.get("architectures") or () if name.lower() not in stock]:
        raise SkimrankError(f"{others[0]} is neither a causal language model nor a sequence classifier")
    check_plain_layers(config)
    shape = DecoderShape.from_config(config)
    return Description(
        decoder=shape,
        decoder_prefix="model",
        eps=config["rms_norm_eps"],
        parts=LayerParts(),
        rotary=text_rotary(config, shape.head_dim),
        tied=config.get("tie_word_embeddings", False),
        max_positions=config["max_position_embeddings"],
        vision=None,
        image_markers=None,
        grid_positions=False,
        prompt=None,
        page=_PAGE,
        text_as="tokens",
        pair_tokens=min(8192, config["max_position_embeddings"]),
    )


def check_plain_layers(text: dict[str, Any]) -> None:
    """What would change the result and leave no tensor to show it."""
    if text.get("use_sliding_window") or "sliding_attention" in (text.get("layer_types") or ()):
        raise SkimrankError("sliding-window attention is not supported")
    if text.get("use_bidirectional_attention") or text.get("is_causal") is False:
        raise SkimrankError("bidirectional attention is not supported")
    if (activation := text.get("hidden_act", "silu")) != "silu":
        raise SkimrankError(f"unsupported activation {activation!r}")
