"""Qwen3-VL, with the prompt of Qwen3-VL-Reranker."""

from typing import Any

from ...documents.geometry import PageFormat
from ..description import Description, LayerParts, Merger, VisionNames, VisionSpec, pixel_statistics
from ..rotary import Rotary, frequencies, rope_parameters
from ..shape import DecoderShape
from ..style import PromptStyle, yes_no_prompt
from ..templates import Splitting

MODEL_TYPES = ("qwen3_vl",)

SPLITTING = Splitting(("<|im_start|>", "<|im_end|>"))
SYSTEM = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n<Instruct>: {instruction}'
)
ENDING = "<|im_end|>\n<|im_start|>assistant\n"

RERANKER_PROMPT = PromptStyle(
    name="reranker",
    order="query-first",
    frames={
        "query-first": (SYSTEM + "<Query>:{query}\n<Document", ENDING),
        "document-first": (SYSTEM + "\n<Document", "\n<Query>:{query}" + ENDING),
    },
    instruction="Given a search query, retrieve relevant candidates that answer the query.",
    answers=("yes", "no"),
    before_text=">:",
    before_image=">:",
    after_text="",
    empty="NULL",
    known_as="qwen3-vl-reranker",
)
CHAT_PROMPT = yes_no_prompt("<|im_start|>user\n", ENDING, ("Yes", "No"))
IMAGE_MARKERS = "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"

_VISION_NAMES = VisionNames(
    patches="model.visual.patch_embed.proj",
    positions="model.visual.pos_embed",
    blocks="model.visual.blocks",
    norms=("norm1", "norm2"),
    qkv=("attn.qkv",),
    out="attn.proj",
    mlp=("mlp.linear_fc1", "mlp.linear_fc2"),
)


def describe(config: dict[str, Any], preprocessor: dict[str, Any]) -> Description:
    text = config["text_config"]
    vision = config["vision_config"]
    shape = DecoderShape.from_config(text)
    rope = rope_parameters(text)
    # Interleaved M-RoPE: frequencies take turns among the axes until an axis has had its share.
    axes = tuple(j % 3 if j < 3 * rope["mrope_section"][j % 3] else 0 for j in range(shape.head_dim // 2))
    taps = [(vision["depth"] - 1, "merger")]
    taps += [(block, f"deepstack_merger_list.{k}") for k, block in enumerate(vision["deepstack_visual_indexes"])]
    mergers = tuple(
        Merger(block, f"model.visual.{name}.norm", tuple(f"model.visual.{name}.linear_fc{n}" for n in (1, 2)), True)
        for block, name in taps
    )
    patch = vision["patch_size"]
    merge = vision["spatial_merge_size"]
    mean, std = pixel_statistics(preprocessor)
    return Description(
        decoder=shape,
        decoder_prefix="model.language_model",
        eps=text["rms_norm_eps"],
        parts=LayerParts(qk_norm=True),
        rotary=Rotary(frequencies(rope["rope_theta"], shape.head_dim // 2), axes),
        tied=config.get("tie_word_embeddings", False),
        max_positions=text["max_position_embeddings"],
        vision=VisionSpec(
            patch, merge, mean, std, vision["depth"], vision["num_heads"], 1e-6, True, _VISION_NAMES, mergers
        ),
        image_markers=IMAGE_MARKERS,
        grid_positions=True,
        prompt=RERANKER_PROMPT,
        # The reranker's training limits; the `size` in its preprocessor file is stale.
        page=PageFormat(cell=patch * merge, text_side=896, min_pixels=4096, max_pixels=1_310_720),
        text_as="tokens",
        pair_tokens=8192,
        other_prompts=(CHAT_PROMPT,),
    )
