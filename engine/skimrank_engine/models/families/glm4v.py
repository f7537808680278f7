"""GLM-4.1V. It is Qwen2.5-VL but for its layers' norms, its rotary layout, its tower and its tokens."""

from dataclasses import replace
from typing import Any

from ..description import Description, LayerParts, LibraryVision
from ..rotary import Rotary, frequencies, rope_parameters
from ..style import yes_no_prompt
from . import qwen2_5_vl

MODEL_TYPES = ("glm4v",)

_TOWER = "transformers.models.glm4v.modeling_glm4v.Glm4vVisionModel"
# The model reasons before it answers; an empty thought brings the answer to the next token.
_PROMPT = yes_no_prompt("[gMASK]<sop><|user|>\n", "<|assistant|>\n<think></think><answer>", ("Yes", "No"))


def describe(config: dict[str, Any], preprocessor: dict[str, Any]) -> Description:
    base = qwen2_5_vl.describe(config, preprocessor)
    rope = rope_parameters(config | config.get("text_config", {}))
    dim = base.decoder.head_dim
    # Adjacent dimensions pair up, and only the first few pairs turn: the rest get a frequency of zero.
    turning = int(dim * rope.get("partial_rotary_factor", 1)) // 2
    still = (0,) * (dim // 2 - turning)
    order = (*range(0, dim, 2), *range(1, dim, 2))
    vision = base.tower
    return replace(
        base,
        parts=LayerParts(qkv_bias=True, fused_gate_up=True, output_norms=True),
        rotary=Rotary(frequencies(rope["rope_theta"], turning) + still, base.rotary.axes + still, order),
        vision=LibraryVision(vision.patch, vision.merge, vision.mean, vision.std, _TOWER, config["vision_config"]),
        image_markers=("<|begin_of_image|>", "<|image|>", "<|end_of_image|>"),
        prompt=_PROMPT,
        page=replace(base.page, min_pixels=112**2),
    )
