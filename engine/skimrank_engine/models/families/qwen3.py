"""Qwen3, with the prompts of Qwen3-Reranker and of zerank."""

from dataclasses import replace
from typing import Any

from ..description import Description, LayerParts
from ..style import yes_no_prompt
from ..templates import template_style
from . import llama
from .qwen3_vl import ENDING, SPLITTING, SYSTEM

MODEL_TYPES = ("qwen3",)

_NO_THOUGHT = ENDING + "<think>\n\n</think>\n\n"
_RERANKER = replace(
    template_style(
        SYSTEM + "\n<Query>: {query}\n<Document>: {document}" + _NO_THOUGHT,
        SPLITTING,
        instruction="Given a web search query, retrieve relevant passages that answer the query",
    ),
    name="reranker",
    answers=("yes", "no"),
)

_TURNS = "<|im_start|>system\n{query}<|im_end|>\n<|im_start|>user\n{document}" + ENDING
_INSTRUCTED_TURNS = _TURNS.replace("{query}", "<query>{query}</query>\n<instruction>{instruction}</instruction>")
_ZERANK = replace(
    template_style(_TURNS, SPLITTING, instructed=_INSTRUCTED_TURNS),
    name="zerank",
    answers=("Yes",),
    scale=1 / 5,
    trimmed=("query", "document"),
    known_as="zerank",
)
_CHAT = yes_no_prompt("<|im_start|>user\n", _NO_THOUGHT, ("Yes", "No"))


def describe(config: dict[str, Any], preprocessor: dict[str, Any]) -> Description:
    base = llama.describe({"head_dim": 128} | config, preprocessor)
    # zerank-1 names its own code, which is never run, whatever its folder is called.
    prompt = _ZERANK if "zerank" in str(config.get("auto_map")) else _RERANKER
    return replace(base, parts=LayerParts(qk_norm=True), prompt=prompt, other_prompts=(_RERANKER, _ZERANK, _CHAT))
