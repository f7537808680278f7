"""Qwen2-VL, with jina-reranker-m0 and MonoQwen2-VL. It is Qwen2.5-VL but for its tower."""

from dataclasses import replace
from typing import Any

from ..description import Description, LibraryVision
from ..style import PromptStyle
from ..templates import template_style
from . import qwen2_5_vl
from .qwen3_vl import ENDING, SPLITTING

MODEL_TYPES = ("qwen2_vl",)

_TOWER = "transformers.models.qwen2_vl.modeling_qwen2_vl.Qwen2VisionTransformerPretrainedModel"
# transformers leaves a nested configuration's default values out of its file.
VISION_DEFAULTS = {"patch_size": 14, "spatial_merge_size": 2}

_PAIR = "**Document**:\n{document}\n**Query**:\n{query}"
_JINA = replace(template_style(_PAIR, SPLITTING, instructed="{instruction}\n" + _PAIR), name="jina", last_token=100)
_JINA_OFFSET = -2.65
_JINA_PIXELS = 602_112

_OPENING = "<|im_start|>system\n{instruction}<|im_end|>\n<|im_start|>user"
_REQUEST = (
    "Assert the relevance of the previous image document to the following query, answer True or False. "
    "The query is: {query}"
)
_MONOQWEN = PromptStyle(
    name="monoqwen",
    order="document-first",
    frames={"document-first": (_OPENING, _REQUEST + ENDING), "query-first": (f"{_OPENING}\n{_REQUEST}", ENDING)},
    instruction="You are a helpful assistant.",  # the system message that its chat template adds
    answers=("True", "False"),
    before_text="\n",
    before_image="\n",
    after_text="\n",
    empty="NULL",
    known_as="monoqwen",
)


def describe(config: dict[str, Any], preprocessor: dict[str, Any]) -> Description:
    base = qwen2_5_vl.describe(config | {"vision_config": VISION_DEFAULTS | config["vision_config"]}, preprocessor)
    assert isinstance(base.vision, LibraryVision)
    base = replace(base, vision=replace(base.vision, implementation=_TOWER), other_prompts=(_MONOQWEN,))
    if "JinaVLForRanking" not in (config.get("architectures") or ()):
        return base
    return replace(
        base,
        prompt=_JINA,
        other_prompts=(),
        head="two-layer",
        offset=_JINA_OFFSET,
        page=replace(base.page, max_pixels=_JINA_PIXELS),
        pair_tokens=10_240,
    )
