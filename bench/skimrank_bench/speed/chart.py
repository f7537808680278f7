from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skimrank_engine.errors import SkimrankError, blame

from ..labels import literal
from .benchmark import Report
from .rows import Row
from .systems import INDEXING, OURS

_CACHES = {"keys and values": "keys and values cached", "visual tokens": "visual tokens cached", None: "on text"}


def plot_speed(report: Report, path: Path) -> None:
    """A panel for each workload and kind of cache, with each system on its nearest tier."""
    nearest = (None, report.setup["tiers"][0])
    shown = [row for row in report.rows if row.wall_pps and row.system not in INDEXING and row.tier in nearest]
    panels = {
        f"{workload}, {title}": own
        for workload in dict.fromkeys(row.workload for row in shown)
        for cache, title in _CACHES.items()
        if (own := [row for row in shown if row.workload == workload and row.cache == cache])
    }
    if not panels:
        raise SkimrankError(f"{path}: no row scored pairs, so there is nothing to plot")
    heights = [len(rows) for rows in panels.values()]
    figure = Figure(figsize=(10, 1 + 0.7 * len(panels) + 0.32 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (title, rows) in zip(grid[:, 0], panels.items(), strict=True):
        axes.set_title(literal(title), loc="left", fontsize=10, fontweight="bold")
        _draw_bars(axes, sorted(rows, key=_rate))
    machine = report.machine
    figure.suptitle(
        f"{literal(report.model)}, {report.weights} weights, {machine['dtype']}\n{machine['device']}", fontsize=11
    )
    grid[-1, 0].set_xlabel("pairs a second in the forward pass; each panel has its own scale")
    with blame(path, OSError, ValueError):
        figure.savefig(path, dpi=120)


def _draw_bars(axes: Axes, rows: list[Row]) -> None:
    colours = ["#1f6fb2" if row.system in OURS else "#a9b0b8" for row in rows]
    bars = axes.barh(list(map(_name, rows)), list(map(_rate, rows)), color=colours)
    axes.bar_label(bars, list(map(_label, rows)), padding=4, fontsize=9)
    axes.set_xlim(0, 1.7 * max(map(_rate, rows)))
    axes.spines[["top", "right"]].set_visible(False)


def _rate(row: Row) -> float:
    return row.forward_pps or row.wall_pps or 0


def _name(row: Row) -> str:
    name = literal(f"fast, {Path(row.readout).stem}" if row.readout else row.system)
    return ("skimrank " if row.system in OURS else "") + name + ("" if row.forward_pps else " (wall clock)")


def _label(row: Row) -> str:
    parts = [f"{_rate(row):,.1f}"]
    if row.headline_speedup:
        parts.append(f"{row.headline_speedup:.1f}× {row.headline_peer}")
    if row.rms_error is not None:
        parts.append(f"error {row.rms_error:.2g}")
    return ",  ".join(parts)
