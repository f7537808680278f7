from pathlib import Path

from matplotlib.figure import Figure

from ...errors import blame
from ...scoring.readout import FastSetting
from .report import Calibration, Trial


def plot_calibration(calibration: Calibration, path: Path) -> None:
    """Whatever decided, agreement or NDCG, against cost and against bytes. Each setting is a point."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    by_cost, by_size = figure.subplots(1, 2, sharey=True)
    max_loss = calibration.max_loss

    def draw(trials: list[Trial], style: str, label: str, size: int) -> None:
        merits = [trial.agreement if max_loss is None else -(trial.loss or 0) for trial in trials]
        by_cost.plot([trial.cost for trial in trials], merits, style, label=label, markersize=size)
        by_size.plot([max(trial.bytes, 1) / 1e3 for trial in trials], merits, style, label=label, markersize=size)

    for kind in dict.fromkeys(_kind(trial.setting) for trial in calibration.trials):
        draw([trial for trial in calibration.trials if _kind(trial.setting) == kind], ".", kind, 6)
    if calibration.chosen:
        draw([calibration.chosen], "k*", "chosen", 14)
    bar = calibration.target if max_loss is None else -max_loss
    for axes in (by_cost, by_size):
        if bar is not None and bar != -1:
            axes.axhline(bar, color="grey", linewidth=1)
        axes.grid(alpha=0.3)
    merit = "agreement, held out" if max_loss is None else "NDCG points over exact, held out"
    by_cost.set(xscale="log", xlabel="FLOPs a pair, as a share of exact", ylabel=merit)
    by_size.set(xscale="log", xlabel="kB read a document")
    by_size.legend(loc="lower right")
    with blame(path, OSError, ValueError):
        figure.savefig(path, dpi=120)


def _kind(setting: FastSetting) -> str:
    if setting.components:
        return "with a codec"
    return setting.order if setting.tail == "whole" else f"{setting.tail} tail"
