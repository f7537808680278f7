"""MTEB's cross-encoder protocol, for reranking tasks over text and images."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mteb.models import ModelMeta
from numpy.typing import NDArray

from skimrank_engine.api.files import Document
from skimrank_engine.api.values import Result, digest
from skimrank_engine.errors import SkimrankError
from skimrank_engine.settings import Mode

from ..reranker import Reranker
from .arguments import refuse_unknown
from .modalities import MODALITIES, as_document
from .pairs import score_pairs

Batches = Iterable[Mapping[str, Any]]

# What MTEB itself passes to every model. Anything else came from the user's `encode_kwargs`.
_CONTEXT = ("hf_split", "hf_subset", "prompt_type", "batch_size", "show_progress_bar", "num_proc")


class MtebReranker:
    """Each task's own prompt is the instruction, unless you give `instruction` or turn `use_instructions` off."""

    def __init__(
        self, reranker: Reranker, mode: Mode = "exact", instruction: str | None = None, use_instructions: bool = True
    ) -> None:
        self._reranker = reranker
        self._mode = mode
        self._instruction = instruction
        # A readout holds for the one instruction that it was fitted with.
        self._uses_prompts = use_instructions and instruction is None and mode == "exact"
        engine = reranker.engine
        fingerprint = engine.fingerprint(mode, instruction)
        self.mteb_model_meta = ModelMeta.create_empty(
            {
                "name": f"skimrank/{Path(engine.settings.model).name}",
                # MTEB caches results by name and revision, so whatever changes a score must change this.
                "revision": digest(fingerprint, "with tasks' prompts") if self._uses_prompts else fingerprint,
                "model_type": ["cross-encoder"],
                "modalities": ["text", "image"] if engine.facts.reads_images else ["text"],
                "max_tokens": engine.facts.pair_tokens,
                "use_instructions": self._uses_prompts,
            }
        )

    def predict(
        self, inputs1: Batches, inputs2: Batches, *, task_metadata: Any = None, **context: object
    ) -> NDArray[np.float64]:
        """One score for each pair of a query and a document."""
        refuse_unknown(context, _CONTEXT)
        instruction = _task_prompt(task_metadata) if self._uses_prompts else self._instruction

        def rank(query: Document, documents: list[Document]) -> list[Result]:
            return self._reranker.rank(query, documents, mode=self._mode, instruction=instruction)

        pairs = zip(_inputs(inputs1, "queries"), _inputs(inputs2, "documents"), strict=True)
        return np.array([result.score for result in score_pairs(rank, pairs)])


def _task_prompt(task_metadata: Any) -> str | None:
    """As MTEB's wrapper of Qwen3-VL-Reranker has it: that of the queries, ending in a mark."""
    prompt = task_metadata and task_metadata.prompt
    if isinstance(prompt, Mapping):
        prompt = prompt.get("query") or next(iter(prompt.values()), None)
    text: str = (prompt or "").strip()
    if not text:
        return None
    return text if unicodedata.category(text[-1]).startswith("P") else f"{text}."


def _inputs(batches: Batches, what: str) -> Iterator[Document]:
    for batch in batches:
        columns = {name: batch[name] for name in MODALITIES if name in batch}
        if not columns or "audio" in batch or "video" in batch:
            raise SkimrankError(f"this task's {what} are not text and images, and skimrank's must be")
        for row in zip(*columns.values(), strict=True):
            yield as_document({"text": ""} if not any(row) else dict(zip(columns, row, strict=True)), what)
