from itertools import groupby
from pathlib import Path

from matplotlib.figure import Figure

from skimrank_engine.errors import SkimrankError, blame

from .benchmark import INDEXING, Report
from .plan import OURS


def plot_speed(report: Report, path: Path) -> None:
    """A panel for each workload, with each system on its nearest tier."""
    nearest = (None, report.setup["tiers"][0])
    shown = [row for row in report.rows if row.wall_pps and row.system not in INDEXING and row.tier in nearest]
    panels = {workload: list(rows) for workload, rows in groupby(shown, key=lambda row: row.workload)}
    if not panels:
        raise SkimrankError(f"{path}: no row scored pairs, so there is nothing to plot")
    heights = [len(rows) + 2 for rows in panels.values()]
    figure = Figure(figsize=(9, 0.6 + 0.4 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (workload, rows) in zip(grid[:, 0], panels.items(), strict=True):
        rates = {row.system: row.forward_pps or row.wall_pps or 0 for row in rows}
        rows.sort(key=lambda row: rates[row.system])
        names = [
            ("skimrank " if row.system in OURS else "") + row.system + ("" if row.forward_pps else " (wall clock)")
            for row in rows
        ]
        colours = ["#1f6fb2" if row.system in OURS else "#a9b0b8" for row in rows]
        bars = axes.barh(names, [rates[row.system] for row in rows], color=colours)
        labels = [f"{rates[row.system]:,.1f}" + (f"  ({row.speedup:.1f}×)" if row.speedup else "") for row in rows]
        axes.bar_label(bars, labels, padding=4)
        axes.set(xlim=(0, 1.25 * max(rates.values())), xlabel=f"pairs a second, forward pass: {workload}")
        axes.spines[["top", "right"]].set_visible(False)
    machine = report.machine
    figure.suptitle(f"{report.model}, {report.weights} weights, {machine['dtype']}\n{machine['device']}", fontsize=11)
    with blame(path, OSError, ValueError):
        figure.savefig(path, dpi=120)
