from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skimrank_engine.errors import StoreError

from .options import Json
from .output import print_json, print_table, readable_bytes

if TYPE_CHECKING:
    from skimrank_engine.api.files import Maintenance

app = typer.Typer(help="Inspect, check and tidy a store.", no_args_is_help=True)

Folder = Annotated[Path, typer.Option("--store", help="The store's folder.")]


def _open(folder: Path) -> "closing[Maintenance]":
    from skimrank_engine.api.files import Maintenance

    return closing(Maintenance(folder))


@app.command()
def info(folder: Folder, as_json: Json = False) -> None:
    """Count what it holds."""
    with _open(folder) as maintenance:
        summary = asdict(maintenance.summary())
    if as_json:
        print_json(summary)
        return
    rows = [
        (name.replace("_", " "), readable_bytes(value) if "bytes" in name else f"{value:,}")
        for name, value in summary.items()
    ]
    print_table((str(folder), ""), rows)


@app.command()
def verify(folder: Folder) -> None:
    """Check everything against its checksum."""
    with _open(folder) as maintenance:
        findings = maintenance.verify()
    print(f"{findings.entries:,} entries checked; {findings.dropped:,} were damaged, and will be built again")
    if findings.problems:
        raise StoreError("\n  ".join([f"store {folder} is damaged:", *findings.problems]))


@app.command()
def compact(
    folder: Folder,
    drop_derived: Annotated[
        bool, typer.Option("--drop-derived", help="Keep only sources and readouts, as after a change of model.")
    ] = False,
) -> None:
    """Remove what belongs to no indexed document."""
    with _open(folder) as maintenance:
        before = maintenance.summary().bytes
        maintenance.compact(drop_derived)
        print(f"{readable_bytes(before)} before, {readable_bytes(maintenance.summary().bytes)} now")


@app.command()
def delete(folder: Folder, ids: list[str]) -> None:
    """Remove documents, with all that was derived from them."""
    with _open(folder) as maintenance:
        maintenance.store.delete(ids)
    print(f"deleted {len(set(ids)):,}")
