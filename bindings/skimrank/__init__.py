"""Rerank text, PDF pages and images with a vision-language model that reads each document once."""

from importlib import import_module
from typing import TYPE_CHECKING

from skimrank_engine.api.values import IndexCounts, IndexingError, Listed, Page, Part, Ranking, Result
from skimrank_engine.errors import (
    IdConflictError,
    NotFiniteError,
    OverloadedError,
    SkimrankError,
    StoreError,
    UnknownIdError,
)

if TYPE_CHECKING:
    from skimrank_engine.api.files import DocumentFiles, Limits, read_qrels, read_queries, read_run
    from skimrank_engine.engine import Calibration, CalibrationError

    from .client import Client, ServerError
    from .reranker import Reranker

__all__ = [
    "Calibration",
    "CalibrationError",
    "Client",
    "DocumentFiles",
    "IdConflictError",
    "IndexCounts",
    "IndexingError",
    "Limits",
    "Listed",
    "NotFiniteError",
    "OverloadedError",
    "Page",
    "Part",
    "Ranking",
    "Reranker",
    "Result",
    "ServerError",
    "SkimrankError",
    "StoreError",
    "UnknownIdError",
    "read_qrels",
    "read_queries",
    "read_run",
]

# Imported on first use: torch takes seconds to load, and `skimrank --help` must not wait for it.
_LAZY = {
    "Calibration": "skimrank_engine.engine",
    "CalibrationError": "skimrank_engine.engine",
    "Client": "skimrank.client",
    "DocumentFiles": "skimrank_engine.api.files",
    "Limits": "skimrank_engine.api.files",
    "Reranker": "skimrank.reranker",
    "ServerError": "skimrank.client",
    "read_qrels": "skimrank_engine.api.files",
    "read_queries": "skimrank_engine.api.files",
    "read_run": "skimrank_engine.api.files",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'skimrank' has no attribute {name!r}")
        return getattr(import_module(_LAZY[name]), name)
