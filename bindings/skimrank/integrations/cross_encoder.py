"""A stand-in for sentence-transformers' `CrossEncoder`, which it does not need installed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from skimrank_engine.api.files import Document
from skimrank_engine.api.values import Result
from skimrank_engine.errors import SkimrankError
from skimrank_engine.settings import DEFAULT_MODEL, Mode

from ..containers import as_list
from ..reranker import Reranker
from .arguments import refuse_unknown
from .constructor import located, renamed, settings_of
from .modalities import as_document
from .pairs import score_pairs

Activation = Callable[[torch.Tensor], torch.Tensor]

# These steer how sentence-transformers spreads its work, and change no result.
_BATCHING = ("batch_size", "show_progress_bar", "device", "pool", "chunk_size", "num_workers")


class _NoModelCard:
    """sentence-transformers' evaluators write their results to the model's card."""

    def set_evaluation_metrics(self, *_: object) -> None:
        pass


class CrossEncoder:
    """`model_name_or_path` is a `Reranker`, or a name or folder to load.

    `arguments` are `Reranker`'s settings and sentence-transformers' own. A prompt is the instruction. Arguments that
    change no result, such as `batch_size`, are accepted and ignored; any other unknown one is refused.
    """

    num_labels = 1
    model_card_data = _NoModelCard()

    def __init__(
        self,
        model_name_or_path: Reranker | str | Path = DEFAULT_MODEL,
        *,
        mode: Mode = "exact",
        prompts: Mapping[str, str] | None = None,
        default_prompt_name: str | None = None,
        **arguments: Any,
    ) -> None:
        arguments = renamed(arguments)
        self.mode = mode
        self.activation_fn: Activation | None = arguments.pop("activation_fn", None)
        self.prompts = dict(prompts or {})
        self.default_prompt_name = default_prompt_name
        self._instruction(None, None)  # so that an unknown default is refused before the model loads
        model = arguments.pop("model_name_or_path", model_name_or_path)
        settings = settings_of(arguments)
        if not isinstance(model, Reranker):
            model = Reranker(located(model, settings), **settings)
        elif settings:
            raise SkimrankError(f"the reranker is already loaded, so {', '.join(settings)} cannot be set")
        self.reranker: Reranker = model

    def predict(
        self,
        inputs: Iterable[Any],
        prompt_name: str | None = None,
        prompt: str | None = None,
        *,
        activation_fn: Activation | None = None,
        apply_softmax: bool | None = False,
        convert_to_numpy: bool = True,
        convert_to_tensor: bool = False,
        **batching: object,
    ) -> Any:
        """float32 scores of (query, document) pairs, in order: from 0 to 1, or `activation_fn` of the logits."""
        _check_options(apply_softmax, batching)
        rows = as_list("inputs", inputs.tolist() if isinstance(inputs, np.ndarray) else inputs, ordered=True)
        lone = len(rows) > 0 and (not isinstance(rows[0], Iterable) or isinstance(rows[0], str | bytes | Mapping))
        pairs = [_pair(row, f"pair {index}") for index, row in enumerate([rows] if lone else rows)]
        scores = self._scores(list(score_pairs(self._ranker(prompt_name, prompt), pairs)), activation_fn)
        converted = scores if convert_to_tensor else scores.numpy() if convert_to_numpy else list(scores)
        return converted[0] if lone else converted

    def rank(
        self,
        query: Any,
        documents: Iterable[Any],
        top_k: int | None = None,
        return_documents: bool = False,
        prompt_name: str | None = None,
        prompt: str | None = None,
        *,
        activation_fn: Activation | None = None,
        apply_softmax: bool | None = False,
        convert_to_numpy: bool = True,
        convert_to_tensor: bool = False,
        **batching: object,
    ) -> list[dict[str, Any]]:
        """Best first, each with `corpus_id`, which is its position, `score` and, if asked for, `text`."""
        _check_options(apply_softmax, batching)
        documents = as_list("documents", documents, ordered=True)
        read = [as_document(document, f"document {index}") for index, document in enumerate(documents)]
        results = self._ranker(prompt_name, prompt)(as_document(query, "the query"), read, top_k=top_k)
        scores = self._scores(results, activation_fn)
        converted = scores.tolist() if convert_to_numpy and not convert_to_tensor else list(scores)
        rows = [{"corpus_id": result.index, "score": score} for result, score in zip(results, converted, strict=True)]
        return [row | {"text": documents[row["corpus_id"]]} for row in rows] if return_documents else rows

    def _ranker(self, prompt_name: str | None, prompt: str | None) -> Callable[..., list[Result]]:
        return partial(self.reranker.rank, mode=self.mode, instruction=self._instruction(prompt_name, prompt))

    def _instruction(self, prompt_name: str | None, prompt: str | None) -> str | None:
        name = prompt_name or self.default_prompt_name
        if prompt is not None or name is None:
            return prompt
        if name not in self.prompts:
            raise SkimrankError(f"there is no prompt named {name!r}; add it to `prompts`, or give it as `prompt`")
        return self.prompts[name]

    def _scores(self, results: Sequence[Result], activation: Activation | None) -> torch.Tensor:
        if activation := activation or self.activation_fn:
            return activation(torch.tensor([result.logit for result in results], dtype=torch.float32))
        return torch.tensor([result.score for result in results], dtype=torch.float32)


def _check_options(apply_softmax: bool | None, batching: dict[str, object]) -> None:
    refuse_unknown(batching, _BATCHING)
    if apply_softmax:
        raise SkimrankError("apply_softmax needs several labels a pair, and this model gives one")


def _pair(row: Iterable[Any], name: str) -> tuple[Document, Document]:
    match as_list(name, row, ordered=True):
        case [query, document]:
            return as_document(query, name), as_document(document, name)
    raise SkimrankError(f"{name}: a pair is a query and a document")
