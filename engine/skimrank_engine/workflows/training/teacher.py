"""A text reranker's logits. They are kept in the store, so that no pair is scored twice."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing

from ...base.hashing import digest
from ...base.streams import batches, progress_bar
from ...errors import blame
from ...scoring.pipeline import Pipeline
from .documents import text_of
from .lists import Example
from .teacher_model import TeacherModel

CACHE = "teacher-scores.sqlite"
_PAIRS_A_COMMIT = 512
_BUSY_SECONDS = 600


class Teacher:
    def __init__(self, name: str, pipeline: Pipeline, batch: int) -> None:
        self._pipeline = pipeline
        self._model = TeacherModel(name, pipeline, batch)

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
                    key = digest(self._model.fingerprint, example.query, source)
                    if rows := cache.execute("SELECT score FROM scores WHERE key = ?", (key,)).fetchall():
                        scores[example.id][id_] = rows[0][0]
                    else:
                        missing.append((key, example, id_, source))
            with (
                closing(self._model),
                progress_bar("teacher", len(missing), "pairs", self._pipeline.settings.progress) as bar,
            ):
                for chunk in batches(missing, lambda _: 1, _PAIRS_A_COMMIT):
                    texts = {id_: self._text(source, id_) for id_, source in {item[2:] for item in chunk}}
                    logits = self._model.logits([(example.query, texts[id_]) for _, example, id_, _ in chunk])
                    with cache:
                        for (key, example, id_, _), logit in zip(chunk, logits, strict=True):
                            cache.execute("INSERT OR REPLACE INTO scores VALUES (?, ?)", (key, logit))
                            scores[example.id][id_] = logit
                    bar.update(len(chunk))
        return scores

    def _text(self, source: str, id_: str) -> str:
        corpus = self._pipeline.corpus
        return text_of(corpus.stored_source(source, repr(id_)), id_, corpus.limits)
