"""Checkpoints with random weights, which transformers and skimrank both load. Speed does not depend on the values."""

import json
import random
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from skimrank_engine.models.families import FAMILIES

from .plain_models import model_class
from .shapes import SHAPES

__all__ = ["SHAPES", "WORDS", "make_sensitive", "random_model", "random_text"]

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
_CONTROL_TOKENS |= dict.fromkeys(["qwen2_vl", "qwen2_5_vl"], _CONTROL_TOKENS["qwen3_vl"])
_CONTROL_TOKENS["smolvlm"] = _CONTROL_TOKENS["idefics3"]
_TEXT_TOKENS = {"<|endoftext|>": "pad_token_id"} | dict.fromkeys(["<|im_start|>", "<|im_end|>", "<think>", "</think>"])
_PREPROCESSOR = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}

# Each is one token after a space, so a text's length in tokens is its length in words.
WORDS = [a + b + c + d for a in "bdfklmst" for b in "aeiou" for c in "lnr" for d in ("", "a", "it")]


def random_text(words: int, chance: random.Random) -> str:
    return " ".join(chance.choices(WORDS, k=words))


def random_model(config: dict[str, Any], folder: Path, dtype: torch.dtype, seed: int = 0) -> Any:
    """Writes all but the weights to `folder`, and returns the transformers model, to be saved there too."""
    from transformers import AutoConfig

    controls = _CONTROL_TOKENS.get(config["model_type"], _TEXT_TOKENS)
    tokenizer = _tokenizer(config, list(controls))
    ids = {field: tokenizer.token_to_id(token) for token, field in controls.items() if field}
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    about = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<|endoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(about))
    if "vision_config" in config:
        (folder / "preprocessor_config.json").write_text(json.dumps(_PREPROCESSOR))
    torch.manual_seed(seed)
    whole = AutoConfig.for_model(**json.loads(json.dumps(config | ids)))
    return model_class(whole)._from_config(whole, dtype=dtype).eval()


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


def _tokenizer(config: dict[str, Any], control_tokens: list[str]) -> Tokenizer:
    """A byte-level BPE that knows the prompt's words, so that the prompt is about as long as the real one."""
    description = FAMILIES[config["model_type"]](config, _PREPROCESSOR)
    texts = ["Yes", "No", " ".join(["", *WORDS])]
    for style in description.prompts[:1]:
        texts += [*(side for frame in style.frames.values() for side in frame), style.instruction, style.before_text]
    answers = [str(answer) for style in description.prompts for answer in style.answers]
    texts += dict.fromkeys(answers[:2] + [answer for answer in answers if answer not in texts])
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.add_special_tokens(control_tokens)
    return tokenizer
