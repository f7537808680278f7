"""The speed benchmark's results on a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from skimrank_bench.speed.systems import CALIBRATED, PEER_INDEXING, PEERS, in_own_dtype
from skimrank_engine.errors import printable

from .output import print_table

if TYPE_CHECKING:
    from skimrank_bench.speed.benchmark import Report

_RATE = "{:,.2f}"
# From a row's field to its heading and format. Several tables, since one would not fit a terminal.
_SPEED = {
    "forward_pps": ("PPS", _RATE),
    "with_vision_pps": ("with vision", _RATE),
    "wall_pps": ("wall PPS", _RATE),
    "speedup": ("x transformers", "{:.2f}"),
    "p50_ms": ("p50 ms", "{:,.1f}"),
    "p99_ms": ("p99 ms", "{:,.1f}"),
    "documents": ("indexed", "{:,}"),
    "batch_size": ("batch", "{}"),
    "batches_at_once": ("at once", "{}"),
}
_ERRORS = {
    "cache": ("cache", "{}"),
    "rms_error": ("RMS error", "{:.2g}"),
    "largest_error": ("largest", "{:.2g}"),
    "largest_difference": ("score difference", "{:.2g}"),
    "headline_speedup": ("headline", "{:.2f}"),
    "headline_peer": ("against", "{}"),
}
_OWN_DTYPE = "own dtype"
_RATIOS = {name: (f"x {name}", "{:.2f}") for name in (*PEERS, PEER_INDEXING, _OWN_DTYPE)}
_COST = {
    "tokens": ("tokens", "{:,.0f}"),
    "estimated_tflops": ("estimated TFLOPs", "{:.3g}"),
    "true_tflops": ("true", "{:.3g}"),
    "executed_tflops": ("executed", "{:.3g}"),
    "tflops_per_second": ("TFLOP/s", "{:.3g}"),
    "share_of_matrix_rate": ("of matrix rate", "{:.0%}"),
    "peak_bytes": ("peak MB", "{:,.0f}"),
    "stored_bytes": ("MB a document", "{:.3g}"),
}


def print_report(report: "Report", with_published: bool) -> None:
    machine, ceilings = report.machine, ", ".join(f"{name} {rate:.3g}" for name, rate in report.ceilings.items())
    print(f"{report.model} on {machine['device']}, {machine['dtype']}; {ceilings}")
    for workload in dict.fromkeys(row.workload for row in report.rows):
        rows = [_with_name(asdict(row)) for row in report.rows if row.workload == workload]
        print(f"\n{printable(workload)}")
        _print_rows(rows, ("system", "tier", "weights"), _SPEED)
        _print_more([_with_caveat(row) for row in rows if row["cache"]], _ERRORS)
        _print_more([_with_ratios(row) for row in rows if row["against"]], _RATIOS)
        _print_more([row for row in rows if row["wall_pps"]], _COST)
        for remark in dict.fromkeys(remark for row in rows for remark in _remarks(row)):
            print(printable(remark))
    if with_published:
        print(f"\n{report.published['source']}")
        _print_rows(report.published["rows"], ("system",), {"ndcg_at_10": ("NDCG@10", "{}")} | _SPEED | _COST)


def _with_name(row: dict[str, Any]) -> dict[str, Any]:
    return row | {"system": f"fast, {row['readout']}"} if row["readout"] else row


def _remarks(row: dict[str, Any]) -> Iterator[str]:
    if row["setting"]:
        was_chosen = (row["readout"] or row["system"] == CALIBRATED) and row["agreement"] is not None
        yield f"{row['system']}: {row['setting']}" + (f"; agreement {row['agreement']:.2f}" if was_chosen else "")
    if row["note"]:
        yield f"{row['system']}: {row['note']}"


def _with_caveat(row: dict[str, Any]) -> dict[str, Any]:
    if row["headline_peer_is_less_exact"]:
        return row | {"headline_peer": f"{row['headline_peer']} (less exact)"}
    return row


def _with_ratios(row: dict[str, Any]) -> dict[str, Any]:
    return {**row, **row["against"], _OWN_DTYPE: row["against"].get(in_own_dtype(row["system"]))}


def _print_more(rows: Sequence[Mapping[str, Any]], figures: dict[str, tuple[str, str]]) -> None:
    if rows:
        print()
        _print_rows(rows, ("system", "tier"), figures)


def _print_rows(rows: Sequence[Mapping[str, Any]], names: Sequence[str], figures: dict[str, tuple[str, str]]) -> None:
    """Without the columns that are empty."""
    columns = {name: (name, "{}") for name in names} | figures
    columns = {name: column for name, column in columns.items() if any(row.get(name) is not None for row in rows)}

    def cell(name: str, value: Any) -> str:
        return "" if value is None else columns[name][1].format(value / 1e6 if name.endswith("_bytes") else value)

    print_table([heading for heading, _ in columns.values()], ([cell(n, row.get(n)) for n in columns] for row in rows))
