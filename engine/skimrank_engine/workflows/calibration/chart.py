from itertools import groupby
from pathlib import Path

from matplotlib.figure import Figure

from ...errors import blame
from .calibrator import Calibration


def plot_calibration(calibration: Calibration, path: Path) -> None:
    """Agreement against cost and against bytes: a line through the depths of each order and kept fraction."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    by_cost, by_size = figure.subplots(1, 2, sharey=True)
    chosen = calibration.readout.setting if calibration.readout else None
    trials = sorted(
        calibration.trials, key=lambda trial: (trial.setting.order, -trial.setting.keep, trial.setting.depth)
    )
    for (order, keep), group in groupby(trials, key=lambda trial: (trial.setting.order, trial.setting.keep)):
        line = list(group)
        agreements = [trial.agreement for trial in line]
        for axes, values in ((by_cost, [t.cost for t in line]), (by_size, [t.bytes / 1e6 for t in line])):
            axes.plot(
                values, agreements, ".-" if order == "document-first" else ".:", label=f"{order}, {keep:.0%} kept"
            )
            for value, trial in zip(values, line, strict=True):
                if trial.setting == chosen:
                    axes.plot(
                        value, trial.agreement, "k*", markersize=14, zorder=3, label=f"chosen: {chosen.depth} layers"
                    )
    for axes in (by_cost, by_size):
        if calibration.target > 0:
            axes.axhline(calibration.target, color="grey", linewidth=1)
        axes.grid(alpha=0.3)
    by_cost.set(xscale="log", xlabel="FLOPs a pair, as a share of exact", ylabel="agreement with exact, held out")
    by_size.set(xlabel="MB read a document")
    by_size.legend(loc="lower right")
    with blame(path, OSError, ValueError):
        figure.savefig(path, dpi=120)
