"""The papers' table: each system's quality beside its cost, for one collection or the mean of several."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean, harmonic_mean

from skimrank_engine.errors import blame

from ..speed.rows import Row
from .evaluation import Evaluation
from .markup import Column, Table, as_csv, as_latex, as_markdown

_FORMATS = {"table.md": as_markdown, "table.csv": as_csv, "table.tex": as_latex}


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


# From a field of the speed benchmark's row to its heading, its format, and how collections are averaged.
_COSTS: dict[str, tuple[str, Callable[[float], str], Callable[[list[float]], float]]] = {
    "tokens": ("Tokens", "{:,.0f}".format, fmean),
    "forward_pps": ("PPS", _three_digits, harmonic_mean),
    "wall_pps": ("Wall PPS", _three_digits, harmonic_mean),
    "executed_tflops": ("TFLOPs", _three_digits, fmean),
    "estimated_tflops": ("Est. TFLOPs", _three_digits, fmean),
    "stored_bytes": ("Bytes a document", "{:,.0f}".format, fmean),
}


def paper_table(evaluations: Sequence[Evaluation]) -> Table:
    """They must have the same systems."""
    columns = []
    for by_collection in zip(*(evaluation.by_measure() for evaluation in evaluations), strict=True):
        columns += _quality(by_collection)
    systems = list(zip(*(evaluation.standings for evaluation in evaluations), strict=True))
    for field, (heading, written, mean) in _COSTS.items():
        figures = [_mean([standing.cost for standing in own], field, mean) for own in systems]
        columns.append(Column(heading, figures, written))
    names = [" / ".join(dict.fromkeys(standing.system for standing in own)) for own in systems]
    return Table(names, columns, _caption(evaluations))


def write_table(table: Table, folder: Path) -> None:
    with blame(folder, OSError):
        for name, written in _FORMATS.items():
            (folder / name).write_text(written(table), encoding="utf-8")


def _quality(evaluations: Sequence[Evaluation]) -> list[Column]:
    """By one measure."""
    first = evaluations[0]
    written = "{:.3f}".format
    if len(evaluations) == 1:
        differences = [standing.over_first_stage for standing in first.standings]
        return [
            Column(first.measure, [standing.value for standing in first.standings], written),
            Column(f"Against {first.standings[0].system}", differences, "{:+.3f}".format),
        ]
    values = [[standing.value for standing in evaluation.standings] for evaluation in evaluations]
    means = [fmean(value.mean for value in own) for own in zip(*values, strict=True)]
    columns = [
        Column(f"{evaluation.dataset} {first.measure}", own, written)
        for evaluation, own in zip(evaluations, values, strict=True)
    ]
    return [*columns, Column(f"Mean {first.measure}", means, written)]


def _mean(rows: Sequence[Row | None], field: str, mean: Callable[[list[float]], float]) -> float | None:
    values = [getattr(row, field) for row in rows if row]
    return mean(values) if values and None not in values else None


def _caption(evaluations: Sequence[Evaluation]) -> str:
    first = evaluations[0]
    sentences = [f"{own.dataset}: {own.queries} queries, top {own.candidates}" for own in evaluations]
    if left_out := sum(own.unretrieved_queries for own in evaluations):
        sentences.append(f"{left_out} judged queries have no candidates, and are left out")
    sentences.append("In brackets are 95% bootstrap intervals over queries")
    timed = dict.fromkeys(row.cost.workload for own in evaluations for row in own.standings if row.cost)
    if timed:
        machine = f"{first.machine['device']}, in {first.machine['dtype']}"
        sentences.append(f"Tokens and TFLOPs are for a pair. Costs are from {' and '.join(timed)}, on {machine}")
    if any(row.cost and row.cost.cache for row in first.standings):
        sentences.append(f"skimrank runs {first.model}, on documents that it has seen before")
    for standing in first.standings:
        if notes := [note for note in (standing.note, standing.cost and standing.cost.note) if isinstance(note, str)]:
            sentences.append(f"{standing.system}: {'; '.join(notes)}")
    return ". ".join(sentences) + "."
