"""A text cross encoder's logits. They are kept in the store, so that no pair is scored twice."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...base.hashing import digest
from ...base.streams import batches, progress_bar
from ...errors import SkimrankError, blame
from ...models.hub import Files
from ...models.hub_client import load_pretrained
from ...scoring.pipeline import Pipeline
from .documents import text_of
from .lists import Example

CACHE = "teacher-scores.sqlite"
_PAIRS_A_COMMIT = 512
_BUSY_SECONDS = 600
_HEADS = ("ForSequenceClassification", "ForCausalLM")
_SAVED_AS = "config_sentence_transformers.json"


class Teacher:
    def __init__(self, name: str, pipeline: Pipeline, batch: int) -> None:
        self._name = name
        self._pipeline = pipeline
        self._batch = batch
        with blame("teacher", SkimrankError):
            files = Files(name)
            _check_has_head(files)
        folder = files.folder.resolve()
        # A hub snapshot is named for its commit. A local folder can be changed in place.
        local = sorted(folder.rglob("*")) if Path(name).expanduser().is_dir() else []
        changes = [path.stat().st_mtime_ns for path in local]
        self._fingerprint = digest(str(folder), changes, pipeline.model.placement.dtype_name)

    def scores(self, examples: Sequence[Example]) -> dict[str, dict[str, float]]:
        store = self._pipeline.store
        assert store.folder
        scores: dict[str, dict[str, float]] = {example.id: {} for example in examples}
        path = store.folder / CACHE
        missing = []
        with blame(path, sqlite3.Error), closing(sqlite3.connect(path, _BUSY_SECONDS)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS scores (key TEXT PRIMARY KEY, score REAL) WITHOUT ROWID")
            for example in examples:
                for id_, source in zip(example.documents, store.sources_of(example.documents), strict=True):
                    key = digest(self._fingerprint, example.query, source)
                    if rows := cache.execute("SELECT score FROM scores WHERE key = ?", (key,)).fetchall():
                        scores[example.id][id_] = rows[0][0]
                    else:
                        missing.append((key, example, id_, source))
            with progress_bar("teacher", len(missing), "pairs", self._pipeline.settings.progress) as bar:
                for chunk in batches(missing, lambda _: 1, _PAIRS_A_COMMIT):
                    texts = {id_: self._text(source, id_) for id_, source in {item[2:] for item in chunk}}
                    logits = self._predict([(example.query, texts[id_]) for _, example, id_, _ in chunk])
                    with cache:
                        for (key, example, id_, _), logit in zip(chunk, logits, strict=True):
                            cache.execute("INSERT OR REPLACE INTO scores VALUES (?, ?)", (key, logit))
                            scores[example.id][id_] = logit
                    bar.update(len(chunk))
        return scores

    @cached_property
    def _model(self) -> Any:
        from sentence_transformers import CrossEncoder

        placement = self._pipeline.model.placement
        options = {"device": str(placement.device), "model_kwargs": {"dtype": placement.dtype}}
        with blame(f"teacher {self._name}", OSError, ValueError):
            model = load_pretrained(CrossEncoder, self._name, **options)
        if model.num_labels != 1:
            raise SkimrankError(f"teacher {self._name}: it gives {model.num_labels} scores a pair, not one")
        return model

    def _text(self, source: str, id_: str) -> str:
        corpus = self._pipeline.corpus
        return text_of(corpus.stored_source(source, repr(id_)), id_, corpus.limits)

    def _predict(self, pairs: list[tuple[str, str]]) -> list[float]:
        logits = self._model.predict(
            pairs, batch_size=self._batch, activation_fn=torch.nn.Identity(), show_progress_bar=False
        )
        if not np.isfinite(logits).all():
            raise SkimrankError(f"teacher {self._name}: a score is not finite; try a wider dtype")
        return [float(logit) for logit in logits]


def _check_has_head(files: Files) -> None:
    """sentence-transformers would give any other model a random head, and its scores would be noise."""
    config = files.read_json("config.json") if files.has("config.json") else {}
    if any(name.endswith(_HEADS) for name in config.get("architectures") or ()):
        return
    if not files.has(_SAVED_AS) or files.read_json(_SAVED_AS).get("model_type") != "CrossEncoder":
        raise SkimrankError(f"{files.name}: not a cross encoder")
