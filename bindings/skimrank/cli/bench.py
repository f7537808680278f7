import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from skimrank_bench.speed.plan import QUERY_TOKENS, ROWS, Plan
from skimrank_engine.errors import SkimrankError, blame
from skimrank_engine.settings import DEFAULT_MODEL, Settings, check_range

from .bench_serve import bench_serve
from .options import Json, model_flags, parse_pair
from .output import note, print_json, print_table

if TYPE_CHECKING:
    from skimrank_bench.speed.benchmark import Report

app = typer.Typer(rich_markup_mode=None)
app.command("serve")(bench_serve)

_RENDERING = ("adapter", "font_size", "line_spacing", "max_pixels")
_RATE = "{:,.1f}"
# From a row's field to its heading and format. Two tables, since one would not fit a terminal.
_SPEED = {
    "forward_pps": ("PPS", _RATE),
    "with_vision_pps": ("with vision", _RATE),
    "wall_pps": ("wall PPS", _RATE),
    "speedup": ("x transformers", "{:.2f}"),
    "p50_ms": ("p50 ms", _RATE),
    "p99_ms": ("p99 ms", _RATE),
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


@app.callback(invoke_without_command=True)
@model_flags("device", "dtype", "text_as", "max_length", "prompt", "order", "batch_tokens", *_RENDERING)
def bench(
    context: typer.Context,
    settings: Settings,
    model: Annotated[str | None, typer.Option(help="Default: Qwen3-VL-Reranker-2B, or SmolVLM-256M on a CPU.")] = None,
    random_weights: Annotated[bool, typer.Option("--random-weights", help="At true shapes, with no download.")] = False,
    paper: Annotated[bool, typer.Option("--paper", help="RenderRank's protocol, with its published figures.")] = False,
    workload: Annotated[
        list[str] | None, typer.Option("--workload", "-w", help="passages, pages, long, or a BEIR folder.")
    ] = None,
    row: Annotated[list[str] | None, typer.Option("--row", "-r", help=f"Among {', '.join(ROWS)}.")] = None,
    tier: Annotated[list[str] | None, typer.Option(help="Where documents are: gpu, host or disk.")] = None,
    candidates: Annotated[list[int] | None, typer.Option(help="For each query.")] = None,
    query_tokens: Annotated[
        list[int] | None, typer.Option(help=f"The query with the prompt's ending; {QUERY_TOKENS} unless told.")
    ] = None,
    repetitions: Annotated[int | None, typer.Option(help="Timed queries: 10, or 3 on a CPU.")] = None,
    batch_size: Annotated[list[int] | None, typer.Option(help="Peers try only these, instead of searching.")] = None,
    depth: Annotated[int | None, typer.Option(help="Layers in fast mode: 16, or 12 for SmolVLM.")] = None,
    keep: Annotated[float, typer.Option(help="The share of visual tokens that fast mode keeps.")] = 0.5,
    seed: Annotated[int, typer.Option(help="Varies the lengths and the queries.")] = 0,
    vllm_option: Annotated[
        list[str] | None, typer.Option(parser=parse_pair, metavar="NAME=VALUE", help="An argument for vLLM's engines.")
    ] = None,
    work_dir: Annotated[Path | None, typer.Option(help="Keeps random weights and encoded documents.")] = None,
    output: Annotated[Path | None, typer.Option(help="Also write the JSON to this file.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Write a chart to this file.")] = None,
    as_json: Json = False,
) -> None:
    """Time skimrank beside transformers, vLLM and text rerankers. Options that pick what to time can be repeated."""
    if context.invoked_subcommand:
        return
    plan = Plan(
        model=model,
        random_weights=random_weights,
        paper=paper,
        workloads=workload or (),
        rows=row or (),
        tiers=tier or (),
        candidates=candidates or (),
        query_tokens=query_tokens or (),
        batch_sizes=batch_size or (),
        repetitions=repetitions,
        depth=depth,
        keep=keep,
        seed=seed,
        vllm_options=dict(cast(list[tuple[str, Any]], vllm_option or [])),
        work_dir=work_dir,
    )
    if misplaced := [path for path in (output, plot) if path and not path.parent.is_dir()]:
        raise SkimrankError(f"{misplaced[0]}: no such folder")
    from skimrank_bench.speed.benchmark import run_benchmark
    from skimrank_bench.speed.chart import plot_speed

    with redirect_stdout(sys.stderr):  # peers print as they load
        report = run_benchmark(plan, settings, note)
    if as_json:
        print_json(asdict(report))
    else:
        _print_report(report, paper)
    if output:
        with blame(output, OSError):
            output.write_text(json.dumps(asdict(report), indent=2) + "\n")
    if plot:
        plot_speed(report, plot)


@app.command()
def flops(
    tokens: Annotated[float, typer.Option(help="In a pair, with the prompt.")],
    model: Annotated[str, typer.Option(help="A Hugging Face name, a folder or a config.json.")] = DEFAULT_MODEL,
    as_json: Json = False,
) -> None:
    """TFLOPs a pair: by the paper's estimator, and the true cost of the plain forward pass."""
    from skimrank_bench.flops import Cost, read_config

    check_range("tokens", tokens, 1, 1e9)
    config = read_config(model)
    with blame(model, SkimrankError):
        cost = Cost(config)
    estimated, true = cost.estimated_flops(tokens) / 1e12, cost.true_flops(tokens) / 1e12
    if as_json:
        print_json({"model": model, "tokens": tokens, "estimated_tflops": estimated, "true_tflops": true})
    else:
        print_table(
            ("model", "tokens", "estimated TFLOPs", "true TFLOPs"),
            [(model, f"{tokens:g}", f"{estimated:.3g}", f"{true:.3g}")],
        )


def _print_report(report: "Report", with_published: bool) -> None:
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
