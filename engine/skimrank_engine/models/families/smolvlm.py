"""SmolVLM and SmolVLM2 (Idefics3): a Llama decoder over square tiles, asked a yes-or-no question."""

from typing import Any

from ...documents.geometry import PageFormat
from ...errors import SkimrankError
from ..description import Description, LayerParts, Merger, VisionNames, VisionSpec, pixel_statistics
from ..rotary import text_rotary
from ..shape import DecoderShape
from ..style import yes_no_prompt
from . import llama

MODEL_TYPES = ("idefics3", "smolvlm")

# transformers leaves a nested configuration's default values out of its file.
VISION_DEFAULTS = {
    "num_hidden_layers": 12,
    "num_attention_heads": 16,
    "image_size": 224,
    "patch_size": 32,
    "layer_norm_eps": 1e-6,
}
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
    text = llama.DEFAULTS | config["text_config"]
    vision = VISION_DEFAULTS | config["vision_config"]
    if text["model_type"] != "llama":
        raise SkimrankError(f"unsupported decoder {text['model_type']!r}")
    shape = DecoderShape.from_config(text)
    depth = vision["num_hidden_layers"]
    patch = vision["patch_size"]
    tile = vision["image_size"]
    merge = config.get("scale_factor", 2)
    cell = patch * merge
    seen = tile // cell * cell  # the 2B's patches leave out the last 6 of a tile's 384 pixels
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
        rotary=text_rotary(text, shape.head_dim),
        tied=config.get("tie_word_embeddings", False),
        max_positions=text["max_position_embeddings"],
        vision=VisionSpec(patch, merge, mean, std, depth, heads, eps, False, _VISION_NAMES, (merger,)),
        image_markers=("<fake_token_around_image><global-img>", "<image>", "<fake_token_around_image>"),
        grid_positions=False,
        prompt=_PROMPT,
        page=PageFormat(cell=cell, text_side=seen, min_pixels=tile**2, max_pixels=4 * tile**2, tile=tile),
        text_as="pixels",
        pair_tokens=2048,
    )
