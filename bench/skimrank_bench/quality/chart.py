from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from skimrank_engine.errors import blame

from .evaluation import Evaluation


def plot_quality(evaluation: Evaluation, path: Path) -> None:
    """Quality against speed, with the first stage as a level to beat."""
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes, (first_stage, *rerankers) = figure.subplots(), evaluation.standings
    axes.axhline(first_stage.value.mean, color="grey", linestyle="--", label=first_stage.system)
    for standing in rerankers:
        mean, low, high = standing.value
        marker = "s" if standing.system.endswith("fusion") else "o"
        errors = [[max(mean - low, 0)], [max(high - mean, 0)]]
        axes.errorbar(standing.wall_pps or 0, mean, errors, fmt=marker, capsize=3, label=standing.system)
    axes.set(
        xscale="log",
        xlabel=f"pairs a second by wall clock, documents already encoded\n{evaluation.machine['device']}",
        ylabel=f"{evaluation.measure}, with its 95% interval",
        title=f"{evaluation.dataset}: {evaluation.queries} queries, top {evaluation.candidates}",
    )
    axes.xaxis.set(major_formatter=LogFormatter(), minor_formatter=LogFormatter(minor_thresholds=(2, 0.5)))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper")
    with blame(path, OSError, ValueError):
        figure.savefig(path, dpi=120)
