"""Rows of JSON Lines, CSV, TSV, Excel and Parquet files, with their columns found by name."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ..documents.text import DEFAULT_ENCODING, well_formed
from ..errors import SkimrankError, blame, listed, printable
from .delimited import TextFile, split_line
from .headers import HEADER_WITHIN, Columns, Header, Splits, Wanted
from .workbooks import Worksheet, visible_sheets

_TEXT_FORMATS = (".jsonl", ".ndjson", ".csv", ".tsv")
_FORMATS = (*_TEXT_FORMATS, ".parquet", ".xlsx")


class Row(NamedTuple):
    where: str
    fields: dict[str, Any]
    names: Mapping[str, str] = {}  # each field's column
    others: Mapping[str, Any] = {}  # the values of the other columns

    @property
    def columns(self) -> list[str]:
        return [*self.names.values(), *self.others]

    def text(self, field: str) -> str:
        """A missing value is empty, and a whole number is its digits, as it would be in a CSV file."""
        value = self.fields.get(field)
        if isinstance(value, float) and math.isnan(value):  # how pandas marks it
            value = None
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if not isinstance(value, str | int | float | None):
            raise SkimrankError(f"{self.where}: the {field} must be text, not a {type(value).__name__}")
        return "" if value is None else re.sub(r"\r\n?", "\n", well_formed(str(value))).strip()

    def required(self, field: str) -> str:
        if not (value := self.text(field)):
            raise SkimrankError(f"{self.where}: the {field} is missing")
        return value


def format_of(path: Path) -> str | None:
    """A table's suffix, under any `.gz`. Other files have none."""
    suffix = path.suffix.lower()
    if suffix == ".gz":
        inner = Path(path.stem).suffix.lower()
        return inner if inner in _TEXT_FORMATS else None
    return suffix if suffix in _FORMATS else None


def table_name(path: Path) -> str | None:
    """In lower case and without suffixes: `corpus` for `Corpus.jsonl.gz`. Other files have none."""
    suffix = format_of(path)
    return path.name.lower().removesuffix(".gz").removesuffix(suffix) if suffix else None


def read_table(
    path: Path,
    columns: Columns,
    needed: Sequence[str],
    positional: Sequence[str] = (),
    encoding: str = DEFAULT_ENCODING,
    advice: str = "",
) -> Iterator[Row]:
    """A table must have a column for one of the `needed` fields, unless it is a TSV of just the `positional` ones."""
    suffix = format_of(path)
    file = TextFile(path, encoding)
    wanted = Wanted(columns, needed, advice)
    if suffix in (".csv", ".tsv"):
        yield from _delimited_rows(file, wanted, positional)
        return
    if suffix == ".xlsx":
        yield from _workbook_rows(path, wanted)
        return
    for where, record in _parquet_records(path) if suffix == ".parquet" else _json_records(file):
        names = wanted.match(list(record), where)
        if not names.keys() & needed:
            raise wanted.not_among(list(record), where)
        yield _row(where, record, names)


def sheet_fields(workbook: Path, wanted: Wanted) -> dict[str, set[str]]:
    """The fields that each filled sheet has a column for. One with no header has none."""
    found = {}
    with visible_sheets(workbook) as sheets:
        for sheet in sheets:
            if any(cells for _, cells in sheet.cells()):
                header = wanted.header(_first_rows(sheet), sheet.where)
                found[sheet.name] = set(wanted.match(header.names, sheet.where)) if header else set()
    return found


def _row(where: str, record: Mapping[str, Any], names: Mapping[str, str]) -> Row:
    others = {name: value for name, value in record.items() if name and name not in names.values()}
    return Row(where, {field: record.get(name) for field, name in names.items()}, names, others)


def _is_data(cells: Sequence[str], header: Header) -> bool:
    """Files that were joined repeat their header."""
    stripped = [cell.strip() for cell in cells]
    return any(stripped) and stripped != header.names


def _json_records(file: TextFile) -> Iterator[tuple[str, dict[str, Any]]]:
    for where, line in file.filled_lines():
        with blame(f"{where}: not one JSON object", ValueError), blame(f"{where}: nested too deeply", RecursionError):
            record = json.loads(line, strict=False)  # extracted text holds control characters, not always escaped
        if not isinstance(record, dict):
            raise SkimrankError(f"{where}: not one JSON object")
        yield where, record


def _parquet_records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    import pyarrow
    import pyarrow.parquet

    with blame(path, OSError, UnicodeError, pyarrow.ArrowException), pyarrow.parquet.ParquetFile(path) as file:
        records = (record for batch in file.iter_batches(64) for record in batch.to_pylist())
        for number, record in enumerate(records, 1):
            if any(value is not None for value in record.values()):
                yield f"{printable(path)}, row {number}", record


def _workbook_rows(path: Path, wanted: Wanted) -> Iterator[Row]:
    with visible_sheets(path) as sheets:
        starts = [_first_rows(sheet) for sheet in sheets]
        headers = [wanted.header(rows, sheet.where) for sheet, rows in zip(sheets, starts, strict=True)]
        found = [(sheet, header) for sheet, header in zip(sheets, headers, strict=True) if header]
        if not found:
            raise wanted.no_header([row for rows in starts for row in rows], printable(path))
        if len(found) > 1:
            titles = listed([sheet.name for sheet, _ in found])
            raise SkimrankError(f"{printable(path)}: the sheets {titles} could each be the table; hide all but one")
        ((sheet, header),) = found
        names = wanted.match(header.names, sheet.where)
        for where, cells in islice(sheet.cells(), header.rows, None):
            if _is_data(cells, header):
                padded = cells + [""] * (len(header.names) - len(cells))
                yield _row(where, dict(zip(header.names, padded, strict=False)), names)


def _first_rows(sheet: Worksheet) -> list[Splits]:
    return [{"": [cell.strip() for cell in cells]} for _, cells in islice(sheet.cells(), HEADER_WITHIN)]


def _delimited_rows(file: TextFile, wanted: Wanted, positional: Sequence[str]) -> Iterator[Row]:
    skip, delimiter, columns = header = _find_header(file, wanted, positional)
    names = wanted.match(columns, file)
    quoted = delimiter != "\t" or file.uses_quotes(skip)
    for where, cells in file.cells(skip, delimiter, quoted):
        if not _is_data(cells, header):
            continue
        if "".join(cells[len(columns) :]).strip():
            raise SkimrankError(
                f"{where}: {len(cells)} fields for {len(columns)} columns; quote text that holds {delimiter!r}"
            )
        if delimiter == "\t" and any(re.search(r"\n.*\t", cell) for cell in cells):
            raise SkimrankError(
                f"{where}: a quotation mark opens a field that runs over other rows; double or remove it"
            )
        record = dict(zip(columns, cells, strict=False))
        if not any(names.get(field) in record for field in wanted.needed):
            raise SkimrankError(f"{where}: only {len(cells)} of {len(columns)} fields")
        yield _row(where, record, names)


def _find_header(file: TextFile, wanted: Wanted, positional: Sequence[str]) -> Header:
    """Spreadsheets use any of these delimiters, whatever the suffix."""
    lines = list(islice(file.lines(), HEADER_WITHIN))
    is_tsv = format_of(file.path) == ".tsv"
    delimiters = "\t,;|" if is_tsv else ",;\t|"
    rows = [{delimiter: split_line(line, delimiter) for delimiter in delimiters} for line in lines]
    # MS MARCO's files have no header. A digit in the first field tells them from a header with unknown names.
    first = next((number for number, line in enumerate(lines) if line.strip()), None)
    if is_tsv and first is not None and not wanted.header(rows[: first + 1], file):
        cells = lines[first].strip().split("\t")
        if len(cells) == len(positional) and re.search(r"\d", cells[0]):
            return Header(0, "\t", [wanted.columns[field][0] for field in positional])
    if not (header := wanted.header(rows, file)):
        raise wanted.no_header(rows, file)
    return header
