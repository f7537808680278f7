"""The flags about fast mode that `bench` and `eval` share."""

from typing import Annotated, Any

import typer

Target = Annotated[float | None, typer.Option(help="In calibration: the agreement to reach.")]


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
