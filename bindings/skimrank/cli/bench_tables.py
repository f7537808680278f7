"""The speed benchmark's results on a terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from .output import print_table

if TYPE_CHECKING:
    from skimrank_bench.speed.benchmark import Report

_RATE = "{:,.1f}"
# From a row's field to its heading and format. Two tables, since one would not fit a terminal.
_SPEED = {
    "forward_pps": ("PPS", _RATE),
    "with_vision_pps": ("with vision", _RATE),
    "wall_pps": ("wall PPS", _RATE),
    "speedup": ("x transformers", "{:.2f}"),
    "p50_ms": ("p50 ms", _RATE),
    "p99_ms": ("p99 ms", _RATE),
    "documents": ("indexed", "{:,}"),
    "batch_size": ("batch", "{}"),
    "largest_difference": ("score difference", "{:.2g}"),
}
_COST = {
    "tokens": ("tokens", "{:,.0f}"),
    "estimated_tflops": ("estimated TFLOPs", "{:.3g}"),
    "true_tflops": ("true", "{:.3g}"),
    "executed_tflops": ("executed", "{:.3g}"),
    "tflops_per_second": ("TFLOP/s", "{:.3g}"),
    "share_of_matrix_rate": ("of matrix rate", "{:.0%}"),
    "peak_bytes": ("peak MB", "{:,.0f}"),
    "stored_bytes": ("MB a document", "{:.2f}"),
}


def print_report(report: "Report", with_published: bool) -> None:
    machine, ceilings = report.machine, ", ".join(f"{name} {rate:.3g}" for name, rate in report.ceilings.items())
    print(f"{report.model} on {machine['device']}, {machine['dtype']}; {ceilings}\nfast: {report.setup['fast']}")
    for workload in dict.fromkeys(row.workload for row in report.rows):
        rows = [asdict(row) for row in report.rows if row.workload == workload]
        print(f"\n{workload}")
        _print_rows(rows, ("system", "tier", "weights"), _SPEED)
        print()
        _print_rows([row for row in rows if row["wall_pps"]], ("system", "tier"), _COST)
        for row in rows:
            if row["note"]:
                print(f"{row['system']}: {row['note']}")
    if with_published:
        print(f"\n{report.published['source']}")
        _print_rows(report.published["rows"], ("system",), {"ndcg_at_10": ("NDCG@10", "{}")} | _SPEED | _COST)


def _print_rows(rows: Sequence[Mapping[str, Any]], names: Sequence[str], figures: dict[str, tuple[str, str]]) -> None:
    """Without the columns that are empty."""
    columns = {name: (name, "{}") for name in names} | figures
    columns = {name: column for name, column in columns.items() if any(row.get(name) is not None for row in rows)}

    def cell(name: str, value: Any) -> str:
        return "" if value is None else columns[name][1].format(value / 1e6 if name.endswith("_bytes") else value)

    print_table([heading for heading, _ in columns.values()], ([cell(n, row[n]) for n in columns] for row in rows))
