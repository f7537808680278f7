"""The command line. Commands import torch only when they run, so that `--help` is quick."""

import sys

import typer

from skimrank_engine.errors import SkimrankError

from .calibrate import calibrate
from .index import index
from .rank import rank
from .render import render

app = typer.Typer(
    help="Rerank text, PDF pages and images with a vision-language model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (rank, index, render, calibrate):
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="skimrank")
    except SkimrankError as error:
        sys.exit(f"error: {error}")
