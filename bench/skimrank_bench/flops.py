"""What one pair costs, from a model's configuration alone. Nothing here needs torch."""

import json
from pathlib import Path
from typing import Any

from skimrank_engine.errors import SkimrankError, blame
from skimrank_engine.models.hub import Files
from skimrank_engine.models.shape import DecoderShape

from .text_models import TEXT_MODELS

_BERTS = ("bert", "roberta", "xlm-roberta", "electra")


def read_config(model: str) -> dict[str, Any]:
    """From a hub name, a folder, a config.json, or the short name of a text reranker."""
    if Path(model).is_file():
        with blame(model, OSError, ValueError, TypeError):
            return dict(json.loads(Path(model).read_bytes()))
    if model in TEXT_MODELS:
        return TEXT_MODELS[model].config or read_config(TEXT_MODELS[model].hub_name)
    return dict(Files(model).read_json("config.json"))


class Cost:
    """Of the layers that read a pair's tokens: no vision tower, and no vocabulary projection."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._text = text = config.get("text_config") or config
        self._family = text.get("model_type")
        self.causal = self._family not in (*_BERTS, "modernbert")
        if (self.causal and "rms_norm_eps" not in text) or any("experts" in name and text[name] for name in text):
            raise SkimrankError(f"cannot count {self._family!r}: only dense Llama-like decoders and BERT-like encoders")
        with blame("the configuration lacks a field", KeyError):
            self.shape = DecoderShape.from_config(text)

    def estimated_flops(self, tokens: float) -> float:
        """E2R-FLOPs with no generated token. It counts two matrices an MLP, and shrinks attention with the KV heads."""
        shape = self.shape
        kv_share = shape.kv_heads / shape.heads
        weights = 2 * shape.hidden * shape.layers * ((1 + kv_share) * shape.hidden + shape.mlp)
        return 2 * weights * tokens + 4 * shape.layers * tokens**2 * shape.hidden * kv_share

    def true_flops(self, tokens: float) -> float:
        """Every matrix product of the plain forward pass, less the attention that a mask rules out."""
        shape = self.shape
        causal = shape.layers * shape.layer_flops(tokens)
        if self.causal:
            return causal
        attended = shape.layers * tokens**2
        if self._family == "modernbert":
            local = shape.layers - len(range(0, shape.layers, self._text.get("global_attn_every_n_layers", 3)))
            beyond = max(tokens - self._text["local_attention"] // 2 - 1, 0)
            attended -= local * beyond * (beyond + 1)
        absent_gate = 2 * shape.hidden * shape.mlp * shape.layers * tokens if self._family in _BERTS else 0
        more_attention = 4 * shape.heads * shape.head_dim * (attended - shape.layers * tokens * (tokens + 1) / 2)
        return causal + more_attention - absent_gate
