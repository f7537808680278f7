"""SmolVLM (the Idefics3 architecture): a Llama decoder over square tiles, asked a yes-or-no question."""

from typing import Any

from ..documents.geometry import PageFormat
from ..errors import SkimrankError
from .description import (
    Description,
    Merger,
    PromptStyle,
    Rotary,
    VisionNames,
    VisionSpec,
    frequencies,
    pixel_statistics,
    rope_parameters,
)
from .shape import DecoderShape

_ENDING = "<end_of_utterance>\nAssistant:"

_PROMPT = PromptStyle(
    order="document-first",
    frames={
        "document-first": ("<|im_start|>User:", "{instruction} Answer yes or no." + _ENDING),
        "query-first": ("<|im_start|>User: {instruction} Answer yes or no.", _ENDING),
    },
    instruction='Does this text answer the question "{query}"?',
    answers=(" Yes", " No"),
    before_text=" ",
    before_image="",
    after_text="\n",
    empty="NULL",
    question=True,
)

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
    text, vision = config["text_config"], config["vision_config"]
    if text["model_type"] != "llama":
        raise SkimrankError(f"unsupported decoder {text['model_type']!r}")
    shape = DecoderShape.from_config(text)
    depth, patch, tile = vision["num_hidden_layers"], vision["patch_size"], vision["image_size"]
    merge, pairs = config["scale_factor"], shape.head_dim // 2
    merger = Merger(
        depth - 1, "model.vision_model.post_layernorm", ("model.connector.modality_projection.proj",), False
    )
    heads, eps, (mean, std) = vision["num_attention_heads"], vision["layer_norm_eps"], pixel_statistics(preprocessor)
    return Description(
        decoder=shape,
        decoder_prefix="model.text_model",
        eps=text["rms_norm_eps"],
        qk_norm=False,
        rotary=Rotary(frequencies(rope_parameters(text)["rope_theta"], pairs), (0,) * pairs),
        tied=config.get("tie_word_embeddings", False),
        max_positions=text["max_position_embeddings"],
        vision=VisionSpec(depth, heads, patch, merge, eps, False, mean, std, _VISION_NAMES, (merger,)),
        image_markers=("<fake_token_around_image><global-img>", "<image>", "<fake_token_around_image>"),
        grid_positions=False,
        prompt=_PROMPT,
        page=PageFormat(cell=patch * merge, text_side=tile, min_pixels=tile**2, max_pixels=4 * tile**2, tile=tile),
        text_as="pixels",
        pair_tokens=2048,
    )
