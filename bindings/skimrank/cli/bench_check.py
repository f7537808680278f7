from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from skimrank_bench.check.steps import DEFAULT_SECONDS, Options
from skimrank_engine.errors import blame
from skimrank_engine.settings import Settings, check_range

from .options import model_flags

_FAILED = 1
_UNFINISHED = 3  # 2 is typer's, for a wrong option


@model_flags("device", "dtype")
def bench_check(
    settings: Settings,
    model: Annotated[
        str | None,
        typer.Option(help="A folder, or random weights: qwen3-vl-2b (a GPU's default), smolvlm-256m or tiny."),
    ] = None,
    output: Annotated[Path | None, typer.Option(help="Also write each result to this file, as a line of JSON.")] = None,
    time_limit: Annotated[float, typer.Option(help="Seconds. Steps that are left then are not run.")] = DEFAULT_SECONDS,
    only: Annotated[
        list[str] | None, typer.Option(help="Run only steps whose names start so, such as kernel, mode or speed.")
    ] = None,
    brief: Annotated[bool, typer.Option("--brief", help="Few and short documents, for a slow device.")] = False,
    seed: Annotated[int, typer.Option(help="Varies the documents, the queries and the kernels' arguments.")] = 0,
    work_dir: Annotated[Path | None, typer.Option(help="Where the temporary files go: about 15 GB.")] = None,
) -> None:
    """Check a GPU: each kernel against its twin, each mode against transformers, then speed against the targets."""
    from skimrank_bench.check.report import Report
    from skimrank_bench.check.supervisor import Supervisor

    check_range("time_limit", time_limit, 1, 86_400)
    check_range("seed", seed, 0, 2**32)
    with ExitStack() as stack:
        with blame(work_dir or "the temporary folder", OSError):
            scratch = TemporaryDirectory(prefix="skimrank-check-", dir=work_dir, ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(scratch)).absolute()
        with blame(output, OSError):
            file = stack.enter_context(output.open("w", encoding="utf-8")) if output else None
        report = Report(file, [Path.home(), Path.cwd(), folder, Path(model or ".").expanduser().absolute()])
        options = Options(model, settings.device, settings.dtype, only or (), brief, seed, folder)
        compared_all = Supervisor(options, time_limit, report.add).run()
        report.summarise()
    if report.counts["failed"]:
        raise typer.Exit(_FAILED)
    if not compared_all:
        raise typer.Exit(_UNFINISHED)
