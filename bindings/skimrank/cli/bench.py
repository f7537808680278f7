import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from skimrank_bench.speed.plan import QUERY_TOKENS, Plan
from skimrank_bench.speed.systems import ROWS
from skimrank_engine.errors import SkimrankError, blame
from skimrank_engine.settings import DEFAULT_MODEL, Settings, check_range

from .bench_check import bench_check
from .bench_options import Components, FastInt8, First, MaxBytes, MaxLoss, TailForm, Target, Teacher, given
from .bench_serve import bench_serve
from .bench_tables import print_report
from .options import Json, model_flags, parse_pair
from .output import note, print_json, print_table

app = typer.Typer(rich_markup_mode=None)
app.command("check")(bench_check)
app.command("serve")(bench_serve)

_RENDERING = ("adapter", "font_size", "line_spacing", "max_pixels")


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
    row: Annotated[
        list[str] | None,
        typer.Option("--row", "-r", help=f"A cross encoder's name or folder, or one of {', '.join(ROWS)}."),
    ] = None,
    tier: Annotated[list[str] | None, typer.Option(help="Where documents are: gpu, host or disk.")] = None,
    candidates: Annotated[list[int] | None, typer.Option(help="For each query.")] = None,
    query_tokens: Annotated[
        list[int] | None, typer.Option(help=f"The query with the prompt's ending; {QUERY_TOKENS} unless told.")
    ] = None,
    repetitions: Annotated[int | None, typer.Option(help="Timed queries: 10, or 3 on a CPU.")] = None,
    index_documents: Annotated[
        int | None, typer.Option(help="In the indexing row: 1,000 passages, 128 pages or 50 long; 2 on a CPU.")
    ] = None,
    rounds: Annotated[int, typer.Option(help="Time every row this many times in turn, and keep its fastest.")] = 1,
    errors: Annotated[bool, typer.Option(help="Run the model in float32 too, for each row's error.")] = True,
    batch_size: Annotated[list[int] | None, typer.Option(help="Peers try only these, instead of searching.")] = None,
    depth: Annotated[int | None, typer.Option(help="Layers in fast mode: 16, or 12 for SmolVLM.")] = None,
    keep: Annotated[float | None, typer.Option(help="The share of visual tokens that fast mode keeps: 0.5.")] = None,
    first: First = None,
    tail: TailForm = None,
    components: Components = None,
    fast_int8: FastInt8 = None,
    readout: Annotated[list[Path] | None, typer.Option(help="Also time fast mode with this readout file.")] = None,
    calibrate: Annotated[
        int | None, typer.Option(help="Also time the setting that calibration chooses on so many untimed queries.")
    ] = None,
    target: Target = None,
    max_loss: MaxLoss = None,
    max_bytes: MaxBytes = None,
    teacher: Teacher = None,
    seed: Annotated[int, typer.Option(help="Varies the lengths and the queries.")] = 0,
    vllm_option: Annotated[
        list[str] | None, typer.Option(parser=parse_pair, metavar="NAME=VALUE", help="An argument for vLLM's engines.")
    ] = None,
    work_dir: Annotated[Path | None, typer.Option(help="Keeps weights, documents and converted models.")] = None,
    output: Annotated[Path | None, typer.Option(help="Also write the JSON to this file.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Write a chart to this file.")] = None,
    as_json: Json = False,
) -> None:
    """Time skimrank beside transformers, OpenVINO, vLLM and text rerankers. Repeat an option to time several."""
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
        index_documents=index_documents,
        rounds=rounds,
        errors=errors,
        fast=given(depth=depth, keep=keep, first=first, tail=tail, components=components, int8=fast_int8),
        readouts=readout or (),
        calibration_queries=calibrate,
        calibration=given(target=target, max_loss=max_loss, max_bytes=max_bytes, teacher=teacher),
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
        print_report(report, paper)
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


@app.command()
@model_flags("model", *_RENDERING)
def tokens(
    settings: Settings,
    dataset: Annotated[str, typer.Argument(help="A folder or a Hugging Face name, in BEIR's layout.")],
    as_json: Json = False,
) -> None:
    """A document's mean tokens when rendered, against as text. It needs no weights."""
    from skimrank_bench.datasets import Dataset
    from skimrank_bench.token_counts import count_tokens

    counts = asdict(count_tokens(Dataset(dataset), settings))
    if as_json:
        print_json(counts)
    else:
        cells = [format(value, ".1%" if name.endswith("saving") else ",.0f") for name, value in counts.items()]
        print_table([name.replace("_", " ") for name in counts], [cells])
