from dataclasses import asdict
from typing import Annotated

import typer

from skimrank_engine.base.extras import require
from skimrank_engine.settings import Mode, Settings

from ..server.options import PACKAGES
from .options import Json, model_flags
from .output import note, print_json, print_table


@model_flags()
def bench_serve(
    settings: Settings,
    shape: Annotated[
        str | None, typer.Option(help="Random weights instead of --model: small, smolvlm-256m or qwen3-vl-2b.")
    ] = None,
    mode: Annotated[Mode, typer.Option(help="fast and cascade exit at half depth, keeping half.")] = "exact",
    clients: Annotated[list[int] | None, typer.Option(help="How many at once; by default 1, 8 and 64.")] = None,
    candidates: Annotated[int, typer.Option(help="Ids in a request.")] = 100,
    words: Annotated[int, typer.Option(help="In a document.")] = 100,
    seconds: Annotated[float, typer.Option(help="Of sending, for each row.")] = 10,
    rounds: Annotated[int, typer.Option(help="How often Python and HTTP take turns.")] = 2,
    as_json: Json = False,
) -> None:
    """Load-test the server on loopback, beside the Python API on the same requests."""
    require("serve", *PACKAGES)
    from skimrank_bench.load_test import Load, run_load_test

    report = run_load_test(Load(shape, mode, clients or (1, 8, 64), candidates, words, seconds, rounds), settings, note)
    if as_json:
        print_json(asdict(report))
        return
    print(f"{report.model}, {report.weights} weights, {mode}, {report.machine['dtype']}, {report.machine['device']}")
    rows = []
    for row in report.rows:
        outside = "" if row.outside_p50_ms is None else f"{row.outside_p50_ms:.2f}"
        figures = f"{row.pps:,.1f}", f"{row.p50_ms:,.2f}", f"{row.p99_ms:,.2f}", outside
        rows.append((row.through, row.clients, row.requests, *figures))
    print_table(("through", "clients", "requests", "PPS", "p50 ms", "p99 ms", "p50 ms outside the work"), rows)
    if report.added_p50_ms is not None:
        print(f"HTTP adds {report.added_p50_ms:.2f} ms at p50 to a lone request of {candidates} ids.")
    print(
        f"{report.rows[-1].clients} at once over HTTP get {report.share_of_offline:.1%} of the Python API's best PPS."
    )
