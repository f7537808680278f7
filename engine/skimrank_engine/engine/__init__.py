"""The facade: all that the bindings ask of a model and its store, and the types that the asking takes."""

from pathlib import Path

from ..base.forks import InheritedError
from ..runtime.scheduler import ABANDONED, StoppedError
from ..scoring.fusion import DEFAULT_WEIGHT, WeightRule
from ..scoring.options import PageOptions, SearchOptions
from ..scoring.pipeline import Query
from ..scoring.ranking import RankOptions
from ..scoring.readout import Readout
from ..store.budgets import default_host_bytes
from ..workflows.calibration.job import CalibrationOptions
from ..workflows.calibration.report import Calibration, CalibrationError
from ..workflows.calibration.teaching import Teacher
from ..workflows.calibration.wishes import Search
from ..workflows.indexing.indexer import Estimate
from ..workflows.indexing.job import IndexOptions
from ..workflows.indexing.surveying import Documents
from ..workflows.monitoring import SECONDS, Activity, Facts, Histogram
from ..workflows.rendering import Renderer
from .interface import AnyEngine, OnEstimate
from .local import Engine

__all__ = [
    "ABANDONED",
    "DEFAULT_WEIGHT",
    "SECONDS",
    "Activity",
    "AnyEngine",
    "Calibration",
    "CalibrationError",
    "CalibrationOptions",
    "Documents",
    "Engine",
    "Estimate",
    "Facts",
    "Histogram",
    "IndexOptions",
    "InheritedError",
    "OnEstimate",
    "PageOptions",
    "Query",
    "RankOptions",
    "Readout",
    "Renderer",
    "Search",
    "SearchOptions",
    "StoppedError",
    "Teacher",
    "WeightRule",
    "default_host_bytes",
    "plot_calibration",
]


def plot_calibration(calibration: Calibration, path: Path) -> None:
    from ..workflows.calibration import chart  # matplotlib is slow to load

    chart.plot_calibration(calibration, path)
