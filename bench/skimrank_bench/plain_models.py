"""Any family's checkpoint as transformers runs it, for peers and references. No remote code is needed."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from skimrank_engine.models.checkpoint import Checkpoint
from skimrank_engine.models.profile import Profile
from skimrank_engine.models.prompts import Prompter
from skimrank_engine.models.score_head import read_head


def model_class(config: Any) -> Any:
    import transformers

    (architecture, *_) = config.architectures or [""]
    if architecture == "JinaVLForRanking":
        return _jina_class()
    if architecture.endswith("ForSequenceClassification"):
        return transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING[type(config)]
    if hasattr(config, "vision_config"):
        return transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(config)]
    return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]


def load_plain(folder: str | Path, dtype: torch.dtype, **options: Any) -> Any:
    """Its `model` gives `last_hidden_state`, which has been through the last norm."""
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    return model_class(config).from_pretrained(folder, dtype=dtype, **options).eval()


def last_state_logits(profile: Profile, prompter: Prompter, device: torch.device) -> Callable[[Tensor], Tensor]:
    """From last states [pairs, hidden] to the model's own logits. Only the head's tensors are read."""
    checkpoint = Checkpoint(profile.files, profile.adapter_files, profile.description, device)
    return read_head(profile.description, checkpoint, prompter.answers, profile.style.scale).to(device).logits


@cache
def _jina_class() -> Any:
    from transformers import Qwen2VLForConditionalGeneration

    class JinaVLForRanking(Qwen2VLForConditionalGeneration):  # type: ignore[misc]
        def __init__(self, config: Any) -> None:
            super().__init__(config)
            hidden = config.text_config.hidden_size
            self.score = nn.Sequential(nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, 1))

    return JinaVLForRanking
