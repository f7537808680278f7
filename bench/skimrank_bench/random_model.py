"""Checkpoints with random weights, which transformers and skimrank both load. Speed does not depend on the values."""

import copy
import json
import random
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from skimrank_engine.models.profile import FAMILIES

SHAPES: dict[str, dict[str, Any]] = {
    "qwen3-vl-2b": {
        "model_type": "qwen3_vl",
        "tie_word_embeddings": True,
        "text_config": {
            "num_hidden_layers": 28,
            "hidden_size": 2048,
            "num_attention_heads": 16,
            "num_key_value_heads": 8,
            "head_dim": 128,
            "intermediate_size": 6144,
            "vocab_size": 151936,
            "max_position_embeddings": 262144,
            "rms_norm_eps": 1e-6,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 5e6,
                "mrope_section": [24, 20, 20],
                "mrope_interleaved": True,
            },
        },
        "vision_config": {
            "depth": 24,
            "hidden_size": 1024,
            "num_heads": 16,
            "intermediate_size": 4096,
            "out_hidden_size": 2048,
            "patch_size": 16,
            "spatial_merge_size": 2,
            "deepstack_visual_indexes": [5, 11, 17],
        },
    },
    "smolvlm-256m": {
        "model_type": "idefics3",
        "tie_word_embeddings": False,
        "scale_factor": 4,
        "text_config": {
            "model_type": "llama",
            "num_hidden_layers": 30,
            "hidden_size": 576,
            "num_attention_heads": 9,
            "num_key_value_heads": 3,
            "head_dim": 64,
            "intermediate_size": 1536,
            "vocab_size": 49280,
            "max_position_embeddings": 8192,
            "rms_norm_eps": 1e-5,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e5},
        },
        "vision_config": {
            "num_hidden_layers": 12,
            "hidden_size": 768,
            "num_attention_heads": 12,
            "intermediate_size": 3072,
            "image_size": 512,
            "patch_size": 16,
            "layer_norm_eps": 1e-6,
        },
    },
}
# Every part of Qwen3-VL, with next to no arithmetic.
SHAPES["tiny"] = copy.deepcopy(SHAPES["qwen3-vl-2b"])
SHAPES["tiny"]["text_config"] |= {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "intermediate_size": 96,
    "vocab_size": 1024,
}
SHAPES["tiny"]["text_config"]["rope_parameters"] |= {"mrope_section": [6, 5, 5], "rope_theta": 1000.0}
SHAPES["tiny"]["vision_config"] |= {
    "depth": 1,
    "hidden_size": 32,
    "num_heads": 1,
    "intermediate_size": 64,
    "out_hidden_size": 64,
    "deepstack_visual_indexes": [0],
}

# By the name of the configuration field that holds each one's id, where there is one.
_CONTROL_TOKENS = {
    "qwen3_vl": {
        "<|endoftext|>": "pad_token_id",
        "<|im_start|>": None,
        "<|im_end|>": None,
        "<|vision_start|>": "vision_start_token_id",
        "<|vision_end|>": "vision_end_token_id",
        "<|image_pad|>": "image_token_id",
        "<|video_pad|>": "video_token_id",
    },
    "idefics3": {
        "<|endoftext|>": "pad_token_id",
        "<|im_start|>": None,
        "<end_of_utterance>": None,
        "<fake_token_around_image>": None,
        "<global-img>": None,
        "<image>": "image_token_id",
    },
    "glm4v": {
        "<|endoftext|>": None,
        **dict.fromkeys(["[gMASK]", "<sop>", "<|user|>", "<|assistant|>", "<think>", "</think>", "<answer>"]),
        "<|begin_of_image|>": "image_start_token_id",
        "<|end_of_image|>": "image_end_token_id",
        "<|image|>": "image_token_id",
    },
}
_CONTROL_TOKENS["qwen2_5_vl"] = _CONTROL_TOKENS["qwen3_vl"]
_PREPROCESSOR = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}

# Each is one token after a space, so a text's length in tokens is its length in words.
WORDS = [a + b + c + d for a in "bdfklmst" for b in "aeiou" for c in "lnr" for d in ("", "a", "it")]


def random_text(words: int, chance: random.Random) -> str:
    return " ".join(chance.choices(WORDS, k=words))


def random_model(config: dict[str, Any], folder: Path, dtype: torch.dtype, seed: int = 0) -> Any:
    """Writes all but the weights to `folder`, and returns the transformers model, to be saved there too."""
    from transformers import AutoConfig, AutoModelForImageTextToText

    family = config["model_type"]
    tokenizer = _tokenizer(config)
    ids = {field: tokenizer.token_to_id(token) for token, field in _CONTROL_TOKENS[family].items() if field}
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, content in {
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<|endoftext|>"},
        "preprocessor_config.json": _PREPROCESSOR,
    }.items():
        (folder / name).write_text(json.dumps(content))
    torch.manual_seed(seed)
    whole = AutoConfig.for_model(**json.loads(json.dumps(config | ids)))
    return AutoModelForImageTextToText.from_config(whole, dtype=dtype).eval()


@torch.no_grad()
def make_sensitive(model: Any) -> None:
    """Draws the weights again, so that every one of them moves the score, and documents move it more than rounding.

    transformers starts norms at one and biases at zero, which would hide a fault in either.
    """
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            weight.normal_(0, weight[0].numel() ** -0.5)
        else:
            weight.normal_(0 if name.endswith("bias") else 1, 0.2)
    decoder = model.get_decoder()
    decoder.embed_tokens.weight.normal_()
    if model.get_output_embeddings().weight is decoder.embed_tokens.weight:
        decoder.norm.weight.mul_(len(decoder.norm.weight) ** -0.5)  # keeps the logits near 1
    # Small additions to the residual stream do not amplify rounding. Attention's are larger: they bring the document.
    scale = (2 * len(decoder.layers)) ** -0.5
    for layer in decoder.layers:
        layer.mlp.down_proj.weight.mul_(scale)
        layer.self_attn.o_proj.weight.mul_(3 * scale)


def _tokenizer(config: dict[str, Any]) -> Tokenizer:
    """A byte-level BPE that knows the prompt's words, so that the prompt is about as long as the real one."""
    style = FAMILIES[config["model_type"]](config, _PREPROCESSOR).prompt
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    frames = [side for frame in style.frames.values() for side in frame]
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(
        [*frames, style.instruction, style.before_text, *style.answers, "Yes", "No", " ".join(["", *WORDS])], trainer
    )
    tokenizer.add_special_tokens(list(_CONTROL_TOKENS[config["model_type"]]))
    return tokenizer
