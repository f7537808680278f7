"""SmolVLM (the Idefics3 architecture): a Llama decoder over square tiles, asked a yes-or-no question."""

from typing import Any

from ...documents.geometry import PageFormat
from ...errors import SkimrankError
from ..description import (
    Description,
    LayerParts,
    Merger,
    Rotary,
    VisionNames,
    VisionSpec,
    frequencies,
    pixel_statistics,
    rope_parameters,
    yes_no_prompt,
)
from ..shape import DecoderShape

_PROMPT = yes_no_prompt("<|im_start|>User:", "<end_of_utterance>\nAssistant:", (" Yes", " No"), before_text=" ")

_VISION_NAMES = VisionNames(
    patches="model.vision_model.embeddings.patch_embedding",
    positions="model.vision_model.embeddings.position_embedding",
    blocks="model.vision_model.encoder.layers",
    norms=("layer_norm1", "layer_norm2"),
    qkv=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    out="self_attn.out_proj",
    mlp=("mlp.fc1", "mlp.fc2"),
)


def describe(config: dict[str, Any], preprocessor: dict[str, Any]) -> Description:
    text = config["text_config"]
    vision = config["vision_config"]
    if text["model_type"] != "llama":
        raise SkimrankError(f"unsupported decoder {text['model_type']!r}")
    shape = DecoderShape.from_config(text)
    depth = vision["num_hidden_layers"]
    patch = vision["patch_size"]
    tile = vision["image_size"]
    merge = config["scale_factor"]
    pairs = shape.head_dim // 2
    merger = Merger(
        depth - 1, "model.vision_model.post_layernorm", ("model.connector.modality_projection.proj",), False
    )
    heads = vision["num_attention_heads"]
    eps = vision["layer_norm_eps"]
    mean, std = pixel_statistics(preprocessor)
    return Description(
        decoder=shape,
        decoder_prefix="model.text_model",
        eps=text["rms_norm_eps"],
        parts=LayerParts(),
        rotary=Rotary(frequencies(rope_parameters(text)["rope_theta"], pairs), (0,) * pairs),
        tied=config.get("tie_word_embeddings", False),
        max_positions=text["max_position_embeddings"],
        vision=VisionSpec(patch, merge, mean, std, depth, heads, eps, False, _VISION_NAMES, (merger,)),
        image_markers=("<fake_token_around_image><global-img>", "<image>", "<fake_token_around_image>"),
        grid_positions=False,
        prompt=_PROMPT,
        page=PageFormat(cell=patch * merge, text_side=tile, min_pixels=tile**2, max_pixels=4 * tile**2, tile=tile),
        text_as="pixels",
        pair_tokens=2048,
    )
