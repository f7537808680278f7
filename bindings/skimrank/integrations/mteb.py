"""MTEB's cross-encoder protocol, for reranking tasks over text and images."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mteb.models import ModelMeta
from numpy.typing import NDArray

from skimrank_engine.api.files import Document
from skimrank_engine.errors import SkimrankError
from skimrank_engine.settings import Mode

from ..reranker import Reranker
from .arguments import refuse_unknown
from .pairs import score_pairs

Batches = Iterable[Mapping[str, Any]]

# What MTEB itself passes to every model. Anything else came from the user's `encode_kwargs`.
_CONTEXT = ("task_metadata", "hf_split", "hf_subset", "prompt_type", "batch_size", "show_progress_bar", "num_proc")


class MtebReranker:
    def __init__(self, reranker: Reranker, mode: Mode = "exact", instruction: str | None = None) -> None:
        self._rank = partial(reranker.rank, mode=mode, instruction=instruction)
        engine = reranker.engine
        self.mteb_model_meta = ModelMeta.create_empty(
            {
                "name": f"skimrank/{Path(engine.settings.model).name}",
                # MTEB caches results by name and revision, so whatever changes a score must change this.
                "revision": engine.fingerprint(mode, instruction),
                "model_type": ["cross-encoder"],
                "modalities": ["text", "image"],
                "max_tokens": engine.facts.pair_tokens,
            }
        )

    def predict(self, inputs1: Batches, inputs2: Batches, **context: object) -> NDArray[np.float64]:
        """One score for each pair of a query and a document."""
        refuse_unknown(context, _CONTEXT)
        pairs = zip(_queries(inputs1), _documents(inputs2), strict=True)
        return np.array([result.score for result in score_pairs(self._rank, pairs)])


def _queries(batches: Batches) -> Iterator[str]:
    for batch in batches:
        if "text" not in batch or any(image is not None for image in batch.get("image", ())):
            raise SkimrankError("this task's queries are not plain text, and skimrank's must be")
        yield from batch["text"]


def _documents(batches: Batches) -> Iterator[Document]:
    for batch in batches:
        if not (columns := [batch[name] for name in ("text", "image") if name in batch]):
            raise SkimrankError("this task's documents hold neither text nor images")
        for row in zip(*columns, strict=True):
            yield [element for element in row if element is not None]
