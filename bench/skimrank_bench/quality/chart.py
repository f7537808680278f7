from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from skimrank_engine.errors import blame

from ..labels import literal
from .evaluation import Evaluation


def plot_quality(evaluation: Evaluation, path: Path) -> None:
    """Quality against speed, with the first stage as a level to beat. Speed is the table's PPS, where there is one."""
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    first_stage, *rerankers = evaluation.standings
    rates = [standing.cost.forward_pps if standing.cost else None for standing in rerankers]
    clock = "in the forward pass, documents seen before"
    if not all(rates):
        rates = [(standing.cost or standing).wall_pps for standing in rerankers]
        clock = "by wall clock, documents already encoded"
    marks: list[Any] = [axes.axhline(first_stage.value.mean, color="grey", linestyle="--")]
    for standing, rate in zip(rerankers, rates, strict=True):
        mean, low, high = standing.value
        marker = "s" if standing.system.endswith("fusion") else "o"
        errors = [[max(mean - low, 0)], [max(high - mean, 0)]]
        marks.append(axes.errorbar(rate or 0, mean, errors, fmt=marker, capsize=3))
    axes.set(
        xscale="log",
        xlabel=f"pairs a second {clock}\n{evaluation.machine['device']}",
        ylabel=f"{evaluation.measure}, with its 95% interval",
        title=f"{literal(evaluation.dataset)}: {evaluation.queries} queries, top {evaluation.candidates}",
    )
    axes.xaxis.set(major_formatter=LogFormatter(), minor_formatter=LogFormatter(minor_thresholds=(2, 0.5)))
    axes.grid(alpha=0.3)
    figure.legend(marks, [literal(standing.system) for standing in evaluation.standings], loc="outside right upper")
    with blame(path, OSError, ValueError):
        figure.savefig(path, dpi=120)
