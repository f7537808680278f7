"""Any sentence-transformers cross encoder as a peer, in skimrank's dtype and within its length and pixels."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from skimrank_engine.base.devices import Placement
from skimrank_engine.base.extras import require
from skimrank_engine.base.hashing import digest
from skimrank_engine.errors import SkimrankError, blame
from skimrank_engine.models.hub import Files
from skimrank_engine.models.hub_client import load_pretrained
from skimrank_engine.settings import Settings
from skimrank_engine.workflows.training.teacher_model import check_has_head

from .peer_inputs import Content, Shown, content_of
from .text_models import TEXT_MODELS

Pair: TypeAlias = tuple[str, Content]


def check_peer(name: str) -> str:
    """Its folder or its full name on the hub. This fetches no weights."""
    require("bench", "sentence_transformers")
    source = TEXT_MODELS[name].hub_name if name in TEXT_MODELS and not Path(name).is_dir() else name
    check_has_head(Files(source))
    return source


class CrossEncoder:
    def __init__(self, name: str, placement: Placement, settings: Settings, instruction: str | None = None) -> None:
        source = check_peer(name)
        import sentence_transformers

        options: dict[str, Any] = {"device": str(placement.device), "model_kwargs": {"dtype": placement.dtype}}
        if settings.max_pixels:
            options["processor_kwargs"] = {"max_pixels": settings.max_pixels}
        with blame(name, OSError, ValueError):
            self._model = model = load_pretrained(sentence_transformers.CrossEncoder, source, **options).eval()
        if model.num_labels != 1:
            raise SkimrankError(f"{name}: it gives {model.num_labels} scores a pair, not one")
        model.max_seq_length = min(model.max_seq_length, settings.max_length or model.max_seq_length)
        _score_in_float32(model)
        self.name = name
        self.config: dict[str, Any] = model.config.to_dict()
        self.tokenizer = model.tokenizer
        self.most_tokens: int = model.max_seq_length
        self._sees_images: bool = model.supports("image")
        self._placement = placement
        self._max_pixels = settings.max_pixels
        # A model that was saved with no instruction would take one for a part of the query.
        self._prompt = (instruction or model.prompts[model.default_prompt_name]) if model.default_prompt_name else None

    def identity(self) -> object:
        """All that its scores depend on. Weights are known by their values."""
        tensors = self._model.state_dict().values()
        weights = [digest(tensor.cpu().flatten().view(torch.uint8).numpy().tobytes()) for tensor in tensors]
        return self.name, weights, self.most_tokens, self._max_pixels, self._prompt

    def contents(self, candidates: Mapping[str, Shown]) -> dict[str, Content]:
        """A page with no text is a blank one to a text model, but a whole list of them cannot be ranked."""
        contents = {id_: content_of(shown, self._sees_images) for id_, shown in candidates.items()}
        has_files = not all(isinstance(shown.document, str) for shown in candidates.values())
        if has_files and not any(contents.values()):
            raise SkimrankError(f"{self.name} reads these pages only as text, and they have none")
        return contents

    def predict(self, pairs: list[Pair], batch_size: int) -> list[float]:
        options = {"prompt": self._prompt, "activation_fn": nn.Identity(), "show_progress_bar": False}
        with blame(self.name, ValueError):
            logits = self._model.predict(pairs, batch_size=batch_size, convert_to_tensor=True, **options)
        if not logits.isfinite().all():
            raise SkimrankError(f"{self.name}: a score is not finite; try a wider dtype")
        return list(logits.tolist())

    def batch(self, pairs: list[Pair]) -> dict[str, Any]:
        """The first half of `predict`: inputs on the device."""
        from sentence_transformers.util import batch_to_device

        with blame(self.name, ValueError):
            return dict(batch_to_device(self._model.preprocess(pairs, prompt=self._prompt), self._placement.device))

    def logits(self, batch: dict[str, Any]) -> Tensor:
        scores: Tensor = self._model(dict(batch))["scores"]
        return scores.flatten()


class _Float32Rows(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x.float(), self.weight, self.bias)


def _score_in_float32(model: Any) -> None:
    """As skimrank does, since 16-bit scores tie. Of a vocabulary, only the answers' rows are computed."""
    layers = {name: layer for name, layer in model.named_modules() if type(layer) is nn.Linear}
    answers = model[-1]
    if hasattr(answers, "true_token_id"):
        head = model.transformers_model.get_output_embeddings()
        rows = [row for row in (answers.true_token_id, answers.false_token_id) if row is not None]
    else:
        head = next(reversed(layers.values()), None)
        rows = [0] if head is not None and head.out_features == 1 else []
    if not rows or (name := next((name for name, layer in layers.items() if layer is head), None)) is None:
        return
    narrow = _Float32Rows(head.in_features, len(rows), bias=False)
    narrow.weight = nn.Parameter(head.weight[rows].float())
    if head.bias is not None:
        narrow.bias = nn.Parameter(head.bias[rows].float())
    model.set_submodule(name, narrow)
    if hasattr(answers, "true_token_id"):
        answers.true_token_id = 0
        answers.false_token_id = 1 if len(rows) > 1 else None
