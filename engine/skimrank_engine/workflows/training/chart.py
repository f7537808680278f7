from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .report import BEFORE, MEASURE, Report

_LOSSES = {"stage 1": "squared error against the teacher", "stage 2": "contrastive loss"}


def plot_training(report: Report, path: Path) -> None:
    """Each stage's loss, and the held-out quality before and after them."""
    figure = Figure(figsize=(3.8 * (len(report.losses) + 1), 3.4), layout="constrained")
    *by_stage, quality = figure.subplots(1, len(report.losses) + 1, squeeze=False)[0]
    for axes, (stage, losses) in zip(by_stage, report.losses.items(), strict=True):
        steps = np.arange(len(losses)) + 1
        width = max(len(losses) // 10, 1)
        axes.plot(steps, losses, color="C0", alpha=0.3, linewidth=0.8)
        smoothed = [np.convolve(values, np.ones(width) / width, "valid") for values in (steps, losses)]
        axes.plot(*smoothed, color="C0")
        axes.set(title=stage, xlabel="step", ylabel=_LOSSES[stage])
    trained = [system for system in (BEFORE, *report.losses) if system in report.ndcg]
    mean, low, high = np.array([report.quality(system) for system in trained]).T
    quality.errorbar(trained, mean, np.abs([mean - low, high - mean]), fmt="o-", capsize=4, label="model, 95% interval")
    baselines = [system for system in report.ndcg if system not in trained]
    for system, style in zip(baselines, ("--", ":"), strict=False):
        quality.axhline(report.quality(system).mean, color="grey", linestyle=style, label=system)
    quality.set(title="held-out queries", ylabel=MEASURE, xmargin=0.2)
    quality.legend()
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=120)
