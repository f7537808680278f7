"""An Excel workbook's cells as text."""

import datetime
import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any

from .grids import row_line

# In a number's format: quoted text, an escaped character, and one that only gives a width or a fill.
_LITERAL = re.compile(r'"[^"]*"|[\\_*].')


def open_workbook(file: Path | IO[bytes], results: bool) -> Any:
    """It streams, and its cells give either formulas or their `results`."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # of styles that it does not know
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=results, keep_links=False)
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # some programs record a wrong size, and rows past it would be dropped
    return workbook


def sheet_lines(file: IO[bytes]) -> Iterator[Iterator[str]]:
    """For each visible sheet, its name and then its rows."""
    with closing(open_workbook(file, results=True)) as workbook, warnings.catch_warnings(action="ignore"):
        yield from (_lines(sheet) for sheet in workbook.worksheets if sheet.sheet_state == "visible")


def cell_text(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return str(unescape(value))
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    if isinstance(value, int | float) and float(value).is_integer():
        # An id such as 007 is often the number 7 in the format 000.
        digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0
        return str(int(value)).zfill(digits)
    return str(value)


def _lines(sheet: Any) -> Iterator[str]:
    yield sheet.title
    for row in sheet.iter_rows():
        yield row_line(map(_shown, row))


def _shown(cell: Any) -> str:
    if cell.data_type != "n" or cell.value is None:
        return cell_text(cell).strip()
    if "%" in _LITERAL.sub("", cell.number_format):
        return f"{100 * cell.value:.12g}%"
    return cell_text(cell) if float(cell.value).is_integer() else f"{cell.value:.15g}"  # as many digits as Excel shows
