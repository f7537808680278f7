"""The flags about fast mode that `bench` and `eval` share."""

from typing import Annotated, Any

import typer

from skimrank_engine.settings import Tail

from .options import parse_size

Target = Annotated[float | None, typer.Option(help="In calibration: the agreement to reach.")]
MaxLoss = Annotated[float | None, typer.Option(help="In calibration: the NDCG points that may be lost.")]
MaxBytes = Annotated[
    int | None, typer.Option(parser=parse_size, metavar="SIZE", help="In calibration: a budget for each document.")
]
Teacher = Annotated[str | None, typer.Option(help="In calibration: a cross encoder or a file of scores, to fit to.")]
First = Annotated[int | None, typer.Option(help="Layers that fast mode runs once a query.")]
TailForm = Annotated[Tail | None, typer.Option(help="How much of the prompt's tail fast mode runs.")]
Components = Annotated[int | None, typer.Option(help="Of fast mode's codec; 0 is none.")]
FastInt8 = Annotated[bool | None, typer.Option(help="Whether fast mode multiplies in int8.")]


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
