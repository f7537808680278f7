"""Qwen2.5-VL, asked a yes-or-no question after the document."""

from typing import Any

from ...documents.geometry import PageFormat
from ..description import Description, LayerParts, LibraryVision, pixel_statistics
from ..rotary import Rotary, frequencies, rope_parameters, sectioned_axes
from ..shape import DecoderShape
from .llama import check_plain_layers
from .qwen3_vl import CHAT_PROMPT, IMAGE_MARKERS

MODEL_TYPES = ("qwen2_5_vl",)

_TOWER = "transformers.models.qwen2_5_vl.modeling_qwen2_5_vl.Qwen2_5_VisionTransformerPretrainedModel"


def describe(config: dict[str, Any], preprocessor: dict[str, Any]) -> Description:
    # The published configurations hold the decoder's fields at the top level.
    text = config | config.get("text_config", {})
    vision = config["vision_config"]
    check_plain_layers(text)
    shape = DecoderShape.from_config(text)
    rope = rope_parameters(text)
    patch = vision["patch_size"]
    merge = vision["spatial_merge_size"]
    cell = patch * merge
    return Description(
        decoder=shape,
        decoder_prefix="model.language_model",
        eps=text["rms_norm_eps"],
        parts=LayerParts(qkv_bias=True),
        rotary=Rotary(frequencies(rope["rope_theta"], shape.head_dim // 2), sectioned_axes(rope["mrope_section"])),
        tied=any(part.get("tie_word_embeddings") for part in (config, text)),
        max_positions=text["max_position_embeddings"],
        vision=LibraryVision(patch, merge, *pixel_statistics(preprocessor), _TOWER, vision),
        image_markers=IMAGE_MARKERS,
        grid_positions=True,
        prompt=CHAT_PROMPT,
        page=PageFormat(cell=cell, text_side=896, min_pixels=4 * cell**2, max_pixels=1280 * cell**2),
        text_as="tokens",
        pair_tokens=8192,
        renames=((r"^model\.(?=layers|embed_tokens|norm)", "model.language_model."), (r"^visual\.", "model.visual.")),
    )
