"""A table's row as one line, in which each cell stays under its heading."""

import re
from collections.abc import Iterable
from typing import Any

_BAR = " | "
_WIDEST_SPAN = 8
_SPANNED_COLUMNS = 64  # a span further right is not followed down, so the work stays linear
# A table that lays a page out holds more than this in its cells.
_PLAIN_TABLES = "//table[not(.//table | .//h1 | .//h2 | .//h3)]"


def row_line(cells: Iterable[str]) -> str:
    """A long run of empty cells counts as none."""
    return re.sub(r"(?: \| ){9,}", _BAR, _BAR.join(cells)).rstrip(" |")


def flatten_rows(root: Any) -> None:
    """Of an HTML page's tables. A merged cell has its text in its first place, as in a sheet."""
    for table in root.xpath(_PLAIN_TABLES):
        taken_until: dict[int, int] = {}  # by column, the first row that no cell above reaches into
        for number, row in enumerate(list(table.iter("tr"))):
            texts: list[str] = []
            for cell in row.xpath("td | th"):
                while taken_until.get(len(texts), 0) > number:
                    texts.append("")
                width = min(_span(cell, "colspan"), _WIDEST_SPAN)
                for column in range(len(texts), min(len(texts) + width, _SPANNED_COLUMNS)):
                    taken_until[column] = number + _span(cell, "rowspan")
                texts += [" ".join(" ".join(cell.itertext()).split())] + [""] * (width - 1)
                cell.clear(keep_tail=True)
            row.text = writable(f"{row.text or ''} {row_line(texts)}")


def writable(text: str) -> str:
    """lxml reads control characters from HTML, but refuses to be given any."""
    return re.sub("[\x00-\x1f\ufffe\uffff]", " ", text)


def _span(cell: Any, name: str) -> int:
    digits = re.match("[1-9][0-9]{0,4}", cell.get(name, ""))
    return int(digits[0]) if digits else 1
