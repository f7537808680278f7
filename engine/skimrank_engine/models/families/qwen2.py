"""Qwen2 and Qwen2.5, with the prompt of mxbai-rerank-v2."""

from dataclasses import replace
from typing import Any

from ..description import Description, LayerParts
from ..style import BREAK
from ..templates import template_style
from . import llama
from .qwen3_vl import CHAT_PROMPT, ENDING, SPLITTING

MODEL_TYPES = ("qwen2",)

_OPENING = (
    "<|im_start|>system\nYou are Qwen, created by Alibaba Cloud. You are a helpful assistant.<|im_end|>\n"
    "<|im_start|>user\n"
)
_TASK = (
    "You are a search relevance expert who evaluates how well documents match search queries. For each query-document "
    "pair, carefully analyze the semantic relationship between them, then provide your binary relevance judgment "
    "(0 for not relevant, 1 for relevant).\nRelevance:"
)
# mixedbread's code tokenises the query, the document and the line breaks after them one by one.
_PAIR = "query: {query}" + BREAK + "\ndocument: {document}" + BREAK + "\n" + _TASK + ENDING
_MXBAI = replace(
    template_style(_OPENING + _PAIR, SPLITTING, instructed=_OPENING + "instruction: {instruction}\n" + _PAIR),
    name="mxbai",
    answers=("1", "0"),
    known_as="mxbai-rerank",
)


def describe(config: dict[str, Any], preprocessor: dict[str, Any]) -> Description:
    base = llama.describe(config, preprocessor)
    return replace(base, parts=LayerParts(qkv_bias=True), other_prompts=(_MXBAI, CHAT_PROMPT))
