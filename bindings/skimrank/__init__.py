"""Rerank text, PDF pages and images with a vision-language model that reads each document once."""

from importlib import import_module
from typing import TYPE_CHECKING

from skimrank_engine.errors import (
    IdConflictError,
    IndexingError,
    NotFiniteError,
    OverloadedError,
    SkimrankError,
    StoreError,
    UnknownIdError,
)
from skimrank_engine.scoring.results import Part, Result
from skimrank_engine.store.counts import IndexCounts

if TYPE_CHECKING:
    from skimrank_engine.datasets.corpora import DocumentFiles
    from skimrank_engine.datasets.queries import read_queries
    from skimrank_engine.datasets.trec import read_qrels, read_run
    from skimrank_engine.documents.source import Limits
    from skimrank_engine.workflows.calibration.calibrator import Calibration, CalibrationError

    from .reranker import Reranker

__all__ = [
    "Calibration",
    "CalibrationError",
    "DocumentFiles",
    "IdConflictError",
    "IndexCounts",
    "IndexingError",
    "Limits",
    "NotFiniteError",
    "OverloadedError",
    "Part",
    "Reranker",
    "Result",
    "SkimrankError",
    "StoreError",
    "UnknownIdError",
    "read_qrels",
    "read_queries",
    "read_run",
]

# Imported on first use: torch takes seconds to load, and `skimrank --help` must not wait for it.
_LAZY = {
    "Calibration": "skimrank_engine.workflows.calibration.calibrator",
    "CalibrationError": "skimrank_engine.workflows.calibration.calibrator",
    "DocumentFiles": "skimrank_engine.datasets.corpora",
    "Limits": "skimrank_engine.documents.source",
    "Reranker": "skimrank.reranker",
    "read_qrels": "skimrank_engine.datasets.trec",
    "read_queries": "skimrank_engine.datasets.queries",
    "read_run": "skimrank_engine.datasets.trec",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'skimrank' has no attribute {name!r}")
        return getattr(import_module(_LAZY[name]), name)
