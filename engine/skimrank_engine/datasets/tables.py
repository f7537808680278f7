"""Rows of JSON Lines, CSV, TSV and Parquet files, with their columns found by name."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ..documents.text import DEFAULT_ENCODING, well_formed
from ..errors import SkimrankError, blame, listed, printable
from .delimited import TextFile, split_line

# From a field to the column names that can hold it, best first.
Columns: TypeAlias = Mapping[str, Sequence[str]]

SUFFIXES = (".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")
_HEADER_WITHIN = 20  # lines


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


def read_table(
    path: Path,
    columns: Columns,
    needed: Sequence[str],
    positional: Sequence[str] = (),
    encoding: str = DEFAULT_ENCODING,
    advice: str = "",
) -> Iterator[Row]:
    """A table must have a column for one of the `needed` fields, unless it is a TSV of just the `positional` ones."""
    suffix = path.suffix.lower()
    file = TextFile(path, encoding)
    wanted = _Wanted(columns, needed, positional if suffix == ".tsv" else (), advice)
    if suffix in (".csv", ".tsv"):
        yield from _delimited_rows(file, wanted)
        return
    for where, record in _parquet_records(path) if suffix == ".parquet" else _json_records(file):
        names = _match(list(record), columns, where)
        if not names.keys() & needed:
            raise wanted.not_among(list(record), where)
        yield _row(where, record, names)


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


class _Wanted(NamedTuple):
    columns: Columns
    needed: Sequence[str]
    positional: Sequence[str]
    advice: str

    def not_among(self, names: Sequence[str], where: object) -> SkimrankError:
        options = ", ".join(name for field in self.needed for name in self.columns[field])
        found = f"it has {listed([name[:40] for name in names])}" if names else ""
        return SkimrankError(
            "; ".join(filter(None, [f"{where}: no column is named one of {options}", found, self.advice]))
        )


def _row(where: str, record: Mapping[str, Any], names: Mapping[str, str]) -> Row:
    others = {name: value for name, value in record.items() if name and name not in names.values()}
    return Row(where, {field: record.get(name) for field, name in names.items()}, names, others)


def _match(names: Sequence[str], columns: Columns, where: str) -> dict[str, str]:
    """Letter case, spaces and punctuation in a column's name do not matter, unless two columns then clash."""
    plain_names = [plain(name) for name in names]
    found = {}
    for field, options in columns.items():
        if option := next((option for option in options if plain(option) in plain_names), None):
            clashing = [name for name, other in zip(names, plain_names, strict=True) if other == plain(option)]
            if len(clashing) > 1 and clashing.count(option) != 1:
                raise SkimrankError(f"{where}: more than one column could be the {field}: {listed(clashing)}")
            found[field] = option if option in clashing else clashing[0]
    return found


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


def _delimited_rows(file: TextFile, wanted: _Wanted) -> Iterator[Row]:
    skip, delimiter, header = _find_header(file, wanted)
    names = _match(header, wanted.columns, str(file))
    quoted = delimiter != "\t" or file.uses_quotes(skip)
    for where, cells in file.cells(skip, delimiter, quoted):
        if not "".join(cells).strip() or [cell.strip() for cell in cells] == header:
            continue
        if "".join(cells[len(header) :]).strip():
            raise SkimrankError(
                f"{where}: {len(cells)} fields for {len(header)} columns; quote text that holds {delimiter!r}"
            )
        if delimiter == "\t" and any(re.search(r"\n.*\t", cell) for cell in cells):
            raise SkimrankError(
                f"{where}: a quotation mark opens a field that runs over other rows; double or remove it"
            )
        record = dict(zip(header, cells, strict=False))
        if not any(names.get(field) in record for field in wanted.needed):
            raise SkimrankError(f"{where}: only {len(cells)} of {len(header)} fields")
        yield _row(where, record, names)


def _find_header(file: TextFile, wanted: _Wanted) -> tuple[int, str, list[str]]:
    """Lines before the rows, the delimiter and the names. Spreadsheets put titles above and use any of these."""
    columns, needed, positional, _ = wanted
    lines = list(islice(file.lines(), _HEADER_WITHIN))
    delimiters = "\t,;|" if file.path.suffix.lower() == ".tsv" else ",;\t|"

    def as_header(line: str) -> tuple[str, list[str], dict[str, str]]:
        splits = {delimiter: split_line(line, delimiter) for delimiter in delimiters}
        readings = [(delimiter, names, _match(names, columns, str(file))) for delimiter, names in splits.items()]
        return max(readings, key=lambda reading: len(reading[2]))

    for number, line in enumerate(lines, 1):
        delimiter, header, found = as_header(line)
        # A title such as "Summary" may be a column's name too.
        is_lone_name = found and sum(map(bool, header)) == 1
        if is_lone_name and any(len(as_header(later)[2]) > 1 for later in lines[number:][:3]):
            continue
        # Under a header with unknown names, a row may hold the word "text". A title is narrower than the header.
        above = [sum(map(bool, map(str.strip, earlier.split(delimiter)))) for earlier in lines[: number - 1]]
        if found.keys() & needed and (len(found) > 1 or max(above, default=0) < max(len(header), 2)):
            return number, delimiter, header
        # MS MARCO's files have no header. A digit in the first field tells them from a header with unknown names.
        cells = line.strip().split("\t")
        is_first_line = not "".join(lines[: number - 1]).strip()
        if is_first_line and len(cells) == len(positional) and re.search(r"\d", cells[0]):
            return 0, "\t", [columns[field][0] for field in positional]
    first = next((line for line in lines if line.strip()), "")
    raise wanted.not_among(max((split_line(first, delimiter) for delimiter in delimiters), key=len), file)
