import json
import sys
from collections.abc import Iterable, Sequence

from skimrank_engine.errors import printable
from skimrank_engine.errors import readable_bytes as readable_bytes


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(Text(printable(name)), overflow="fold") for name in columns), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))  # as Text, so that brackets in a name are not markup
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def error_text(error: Exception) -> str:
    """Messages escape the names in them. Any other control code is escaped here, and no line passes for a result."""
    return "error: " + "\n  ".join(printable(line.strip(" ")) for line in str(error).split("\n"))
