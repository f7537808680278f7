"""Training an adapter from Python. docs/training.md describes it."""

from pathlib import Path
from typing import Any

from skimrank_engine.api.files import Limits
from skimrank_engine.api.values import Recipe
from skimrank_engine.settings import Settings
from skimrank_engine.workflows.training import job
from skimrank_engine.workflows.training.job import Report, TrainingData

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
    return job.train(Settings(**settings), limits or Limits(), data, recipe or Recipe(), output)
