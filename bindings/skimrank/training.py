"""Training an adapter from Python. docs/training.md describes it."""

from pathlib import Path
from typing import Any

from skimrank_engine.base.extras import require
from skimrank_engine.documents.source import Limits
from skimrank_engine.settings import Settings
from skimrank_engine.workflows.training.data import TrainingData
from skimrank_engine.workflows.training.recipe import Recipe
from skimrank_engine.workflows.training.report import Report

__all__ = ["Recipe", "Report", "TrainingData", "train"]


def train(
    data: TrainingData,
    output: str | Path,
    recipe: Recipe | None = None,
    *,
    limits: Limits | None = None,
    **settings: Any,
) -> Report:
    """Writes a peft adapter to the folder `output`, or resumes the run that was stopped there.

    `settings` are `Reranker`'s, and must name a `store`. Under `accelerate launch`, every process makes this call.
    """
    require("train", "peft", "accelerate", "ir_measures", "sentence_transformers")
    from skimrank_engine.workflows.training.trainer import train_adapter

    return train_adapter(Settings(**settings), limits or Limits(), data, recipe or Recipe(), output)
