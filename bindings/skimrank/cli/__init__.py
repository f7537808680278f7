"""The command line. Commands import torch only when they run, so that `--help` is quick."""

import atexit
import gc
import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from skimrank_engine.errors import SkimrankError

from . import bench, cluster, store
from .calibrate import calibrate
from .environment import read_variables
from .evaluate import evaluate
from .index import index
from .output import error_text
from .rank import rank
from .render import render
from .search import search
from .serve import serve
from .train import train

app = typer.Typer(
    help="Rerank text, PDF pages and images with a vision-language model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (rank, search, index, render, calibrate, serve, train):
    app.command()(command)
app.command("eval")(evaluate)
app.add_typer(bench.app, name="bench")
app.add_typer(store.app, name="store")
app.add_typer(cluster.app, name="cluster")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"skimrank {version('skimrank')}")
        raise typer.Exit


@app.callback(epilog="Every flag can also be set by a variable: --max-pages by SKIMRANK_MAX_PAGES.")
def _own_flags(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def _let_triton_be_collected() -> None:
    """Commands freeze their modules, which shortens the exit. From 3.9 on, Triton would report those as leaks."""
    triton = sys.modules.get("triton")
    if triton and tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 9):
        gc.unfreeze()


def main() -> None:
    atexit.register(_let_triton_be_collected)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a document's name may be outside the terminal's encoding
    command = typer.main.get_command(app)
    read_variables(command)
    try:
        command(prog_name="skimrank")
    except SkimrankError as error:
        sys.exit(error_text(error))
