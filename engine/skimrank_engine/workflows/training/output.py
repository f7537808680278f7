"""The output folder: the adapter, its report and chart, and until the run ends a checkpoint."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...errors import SkimrankError, blame
from .chart import plot_training
from .report import Report

CHECKPOINT = "checkpoint.pt"
REPORT = "training.json"
CHART = "training.png"
_UNFINISHED = "checkpoint.partial"


class Saved(NamedTuple):
    report: Report  # its losses tell how far the run had come
    weights: list[Tensor]
    optimizer: dict[str, Any] | None  # of the stage that is under way


class Output:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self._checkpoint = self.folder / CHECKPOINT
        with blame(folder, OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            names = {path.name for path in self.folder.iterdir()} - {_UNFINISHED}
        if names and CHECKPOINT not in names:
            raise SkimrankError(f"{folder}: not empty, and holds no run to resume; name a new folder")

    def resume(self, plan: dict[str, Any]) -> Saved | None:
        if not self._checkpoint.exists():
            return None
        with blame(f"{self._checkpoint}: damaged", OSError, RuntimeError, EOFError, UnpicklingError, KeyError):
            state = torch.load(self._checkpoint, "cpu", weights_only=True)
            changed = [name for name, value in plan.items() if state["plan"].get(name) != value]
        if changed:
            raise SkimrankError(
                f"{self.folder}: its unfinished run differs in {', '.join(changed)}; repeat it, or name a new folder"
            )
        return Saved(Report(**state["report"]), state["weights"], state["optimizer"])

    def save(self, plan: dict[str, Any], saved: Saved) -> None:
        """A kill at any moment leaves the last checkpoint whole."""
        with blame(self.folder, OSError, RuntimeError):
            with (self.folder / _UNFINISHED).open("wb") as file:
                torch.save(saved._asdict() | {"plan": plan, "report": asdict(saved.report)}, file)
                file.flush()
                os.fsync(file.fileno())
            (self.folder / _UNFINISHED).replace(self._checkpoint)
            (self.folder / REPORT).write_text(json.dumps({"plan": plan, **saved.report.to_json()}, indent=1) + "\n")
            plot_training(saved.report, self.folder / CHART)

    def finish(self) -> None:
        self._checkpoint.unlink()
