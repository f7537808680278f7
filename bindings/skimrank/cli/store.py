import json
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skimrank_engine.errors import StoreError, printable

from .options import Json
from .output import print_json, print_table, readable_bytes

if TYPE_CHECKING:
    from skimrank_engine.api.files import Maintenance

app = typer.Typer(help="Inspect, check, copy and tidy a store.", no_args_is_help=True)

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
    rows = [(name.replace("_", " "), _shown(name, value)) for name, value in summary.items()]
    print_table((str(folder), ""), rows)


def _shown(name: str, value: int | list[str]) -> str:
    if isinstance(value, list):
        return "; ".join(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return readable_bytes(value) if "bytes" in name else f"{value:,}"


@app.command("list")
def list_documents(
    folder: Folder,
    prefix: Annotated[str, typer.Option(help="Only the ids that start with this.")] = "",
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object on each line.")] = False,
) -> None:
    """Print each document's id, pages, pages with no text, and origin, with tabs between."""
    with _open(folder) as maintenance:
        maintenance.store.text.catch_up(progress=True)
        if not as_json:
            print("id\tpages\twithout text\torigin")
        last = ""
        while documents := maintenance.store.listing(last, prefix=prefix):
            last = documents[-1].id
            for own in documents:
                cells = printable(own.id), own.pages, own.textless_pages, "; ".join(own.origins)
                print(json.dumps(own._asdict()) if as_json else "\t".join(map(str, cells)))


@app.command()
def backup(
    folder: Folder,
    target: Annotated[Path, typer.Argument(help="A new or empty folder. It becomes a store itself.")],
    derived: Annotated[bool, typer.Option(help="Also copy visual tokens and prefixes, which can be rebuilt.")] = True,
) -> None:
    """Copy it as it is at one moment, while it may be served and indexed."""
    from skimrank_engine.api.files import back_up

    made = back_up(folder, target, derived)
    print(f"{printable(target)}: {made.documents:,} documents, {made.entries:,} entries, {readable_bytes(made.bytes)}")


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
    drop_visual_tokens: Annotated[
        bool, typer.Option("--drop-visual-tokens", help="Keep fast mode's prefixes, and no visual tokens from now on.")
    ] = False,
) -> None:
    """Remove what belongs to no indexed document."""
    with _open(folder) as maintenance:
        before = maintenance.summary().bytes
        maintenance.compact(drop_derived, drop_visual_tokens)
        print(f"{readable_bytes(before)} before, {readable_bytes(maintenance.summary().bytes)} now")


@app.command()
def delete(folder: Folder, ids: list[str]) -> None:
    """Remove documents, with all that was derived from them."""
    with _open(folder) as maintenance:
        maintenance.store.delete(ids)
    print(f"deleted {len(set(ids)):,}")
