import json
import sys
from collections.abc import Iterable, Sequence


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(name, overflow="fold") for name in columns), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))  # as Text, so that brackets in a name are not markup
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def note(message: str) -> None:
    print(message, file=sys.stderr)


def readable_bytes(count: float) -> str:
    from rich.filesize import decimal

    return decimal(int(count))
