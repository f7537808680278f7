"""A stand-in for sentence-transformers' `CrossEncoder`, which it does not need installed."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from skimrank_engine.documents.source import Document
from skimrank_engine.errors import SkimrankError
from skimrank_engine.results import Result
from skimrank_engine.settings import DEFAULT_MODEL, Mode

from ..reranker import Reranker
from .pairs import score_pairs

Activation = Callable[[torch.Tensor], torch.Tensor]


class _NoModelCard:
    """sentence-transformers' evaluators write their results to the model's card."""

    def set_evaluation_metrics(self, *_: object) -> None:
        pass


class CrossEncoder:
    """`model_name_or_path` is a `Reranker`, or a name or folder to load with `settings`.

    `prompt` is the instruction. Arguments that only steer sentence-transformers' batching, such as `batch_size`, are
    accepted and ignored.
    """

    num_labels = 1
    model_card_data = _NoModelCard()

    def __init__(
        self,
        model_name_or_path: Reranker | str | Path = DEFAULT_MODEL,
        *,
        mode: Mode = "exact",
        activation_fn: Activation | None = None,
        **settings: Any,
    ) -> None:
        model = model_name_or_path
        if isinstance(model, Reranker) and settings:
            raise SkimrankError(f"the reranker is already loaded, so {', '.join(settings)} cannot be set")
        self.reranker = model if isinstance(model, Reranker) else Reranker(model, **settings)
        self.mode, self.activation_fn = mode, activation_fn

    def predict(
        self,
        inputs: Sequence[Any],
        prompt_name: str | None = None,
        prompt: str | None = None,
        *,
        activation_fn: Activation | None = None,
        convert_to_numpy: bool = True,
        convert_to_tensor: bool = False,
        **_: object,
    ) -> Any:
        """float32 scores of (query, document) pairs, in order: from 0 to 1, or `activation_fn` of the logits."""
        lone = len(inputs) > 0 and isinstance(inputs[0], str)
        pairs: Sequence[Any] = [inputs] if lone else inputs
        if wrong := [index for index, pair in enumerate(pairs) if isinstance(pair, str) or len(pair) != 2]:
            raise SkimrankError(f"pair {wrong[0]}: a pair is a query and a document")
        scores = self._scores(list(score_pairs(self._ranker(prompt_name, prompt), pairs)), activation_fn)
        converted = scores if convert_to_tensor else scores.numpy() if convert_to_numpy else list(scores)
        return converted[0] if lone else converted

    def rank(
        self,
        query: str,
        documents: Sequence[Document],
        top_k: int | None = None,
        return_documents: bool = False,
        prompt_name: str | None = None,
        prompt: str | None = None,
        *,
        activation_fn: Activation | None = None,
        **_: object,
    ) -> list[dict[str, Any]]:
        """Best first, each with `corpus_id`, `score` and, if asked for, `text`."""
        results = self._ranker(prompt_name, prompt)(query, documents, top_k=top_k)
        rows = [
            {"corpus_id": result.index, "score": score}
            for result, score in zip(results, self._scores(results, activation_fn).tolist(), strict=True)
        ]
        return [row | {"text": documents[row["corpus_id"]]} for row in rows] if return_documents else rows

    def _ranker(self, prompt_name: str | None, prompt: str | None) -> Callable[..., list[Result]]:
        if prompt_name is not None and prompt is None:
            raise SkimrankError(f"there is no prompt named {prompt_name!r}; give the instruction itself as `prompt`")
        return partial(self.reranker.rank, mode=self.mode, instruction=prompt)

    def _scores(self, results: Sequence[Result], activation: Activation | None) -> torch.Tensor:
        if activation := activation or self.activation_fn:
            return activation(torch.tensor([result.logit for result in results], dtype=torch.float32))
        return torch.tensor([result.score for result in results], dtype=torch.float32)
