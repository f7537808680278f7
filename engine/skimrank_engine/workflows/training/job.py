"""The entry to training. Unlike the trainer, it can be imported without the `train` extra."""

from pathlib import Path

from ...base.extras import require
from ...documents.source import Limits
from ...settings import Settings
from .data import TrainingData
from .recipe import Recipe
from .report import BEFORE, MEASURE, Report

__all__ = ["BEFORE", "MEASURE", "Report", "TrainingData", "can_resume", "train"]


def train(settings: Settings, limits: Limits, data: TrainingData, recipe: Recipe, output: str | Path) -> Report:
    require("train", "peft", "accelerate", "ir_measures", "sentence_transformers")
    from .trainer import train_adapter

    return train_adapter(settings, limits, data, recipe, output)


def can_resume(output: Path) -> bool:
    from .output import CHECKPOINT

    return (output.expanduser() / CHECKPOINT).exists()
