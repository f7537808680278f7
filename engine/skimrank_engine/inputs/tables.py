"""Rows of JSON Lines, CSV, TSV and Parquet files, with their columns found by name."""

import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

from ..errors import SkimrankError, blame

# From a field to the column names that can hold it, best first.
Columns: TypeAlias = Mapping[str, Sequence[str]]

SUFFIXES = (".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")
_HEADER_WITHIN = 20  # lines


class Row(NamedTuple):
    where: str
    fields: dict[str, Any]

    def text(self, field: str) -> str:
        """A missing value is empty, and a whole number is its digits, as it would be in a CSV file."""
        value = self.fields.get(field)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if not isinstance(value, str | int | float | None):
            raise SkimrankError(f"{self.where}: the {field} must be text, not a {type(value).__name__}")
        return "" if value is None else re.sub(r"\r\n?", "\n", str(value)).strip()

    def required(self, field: str) -> str:
        if not (value := self.text(field)):
            raise SkimrankError(f"{self.where}: the {field} is missing")
        return value


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    with blame(path, OSError), blame(f"{path}: not UTF-8 text", UnicodeError), path.open(encoding="utf-8-sig") as file:
        yield file


def read_table(path: Path, columns: Columns, needed: Sequence[str], positional: Sequence[str] = ()) -> Iterator[Row]:
    """A table must have a column for one of the `needed` fields, unless it is a TSV of just the `positional` ones."""
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        yield from _delimited_rows(path, columns, needed, positional if suffix == ".tsv" else ())
        return
    for where, record in _parquet_records(path) if suffix == ".parquet" else _json_records(path):
        names = _match(list(record), columns, where)
        if not names.keys() & needed:
            raise _no_column(where, columns, needed)
        yield Row(where, {field: record[name] for field, name in names.items()})


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _match(names: Sequence[str], columns: Columns, where: str) -> dict[str, str]:
    """Letter case, spaces and punctuation in a column's name do not matter, unless two columns then clash."""
    plain, found = [_plain(name) for name in names], {}
    for field, options in columns.items():
        if option := next((option for option in options if _plain(option) in plain), None):
            clashing = [name for name, other in zip(names, plain, strict=True) if other == _plain(option)]
            if len(clashing) > 1 and clashing.count(option) != 1:
                raise SkimrankError(f"{where}: more than one column could be the {field}: {', '.join(clashing)}")
            found[field] = option if option in clashing else clashing[0]
    return found


def _no_column(where: object, columns: Columns, needed: Sequence[str]) -> SkimrankError:
    return SkimrankError(f"{where}: no column is named one of {', '.join(name for f in needed for name in columns[f])}")


def _json_records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                where = f"{path}, line {number}"
                with blame(f"{where}: not one JSON object", ValueError):
                    record = json.loads(line)
                if not isinstance(record, dict):
                    raise SkimrankError(f"{where}: not one JSON object")
                yield where, record


def _parquet_records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    import pyarrow
    import pyarrow.parquet

    with blame(path, OSError, pyarrow.ArrowException), pyarrow.parquet.ParquetFile(path) as file:
        records = (record for batch in file.iter_batches(64) for record in batch.to_pylist())
        for number, record in enumerate(records, 1):
            if any(value is not None for value in record.values()):
                yield f"{path}, row {number}", record


def _delimited_rows(path: Path, columns: Columns, needed: Sequence[str], positional: Sequence[str]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 28))
    skip, delimiter, header = _find_header(path, columns, needed, positional)
    names = _match(header, columns, str(path))
    quoted = delimiter != "\t" or _uses_quotes(path, skip)
    for number, cells in _cells(path, skip, delimiter, quoted):
        where = f"{path}, line {number}"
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
        if not any(names.get(field) in record for field in needed):
            raise SkimrankError(f"{where}: only {len(cells)} of {len(header)} fields")
        yield Row(where, {field: record.get(name) for field, name in names.items()})


def _find_header(
    path: Path, columns: Columns, needed: Sequence[str], positional: Sequence[str]
) -> tuple[int, str, list[str]]:
    """Lines before the rows, the delimiter and the names. Spreadsheets put titles above and use any of these."""
    with open_text(path) as file:
        lines = list(islice(file, _HEADER_WITHIN))
    for number, line in enumerate(lines, 1):
        delimiters = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
        splits = [
            (d, [name.strip() for name in next(csv.reader([line], delimiter=d, skipinitialspace=True))])
            for d in delimiters
        ]
        delimiter, header = max(splits, key=lambda split: len(_match(split[1], columns, str(path))))
        found = _match(header, columns, str(path))
        # Under a header with unknown names, a row may hold the word "text". A title is narrower than the header.
        above = [sum(map(bool, map(str.strip, earlier.split(delimiter)))) for earlier in lines[: number - 1]]
        if found.keys() & needed and (len(found) > 1 or max(above, default=0) < max(len(header), 2)):
            return number, delimiter, header
        # MS MARCO's files have no header. A digit in the first field tells them from a header with unknown names.
        cells = line.strip().split("\t")
        if len(cells) == len(positional) and re.search(r"\d", cells[0]) and not "".join(lines[: number - 1]).strip():
            return 0, "\t", [columns[field][0] for field in positional]
    raise _no_column(path, columns, needed)


def _cells(path: Path, skip: int, delimiter: str, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    with open_text(path) as file:
        reader = csv.reader(
            islice(file, skip, None),
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        try:
            for cells in reader:
                yield skip + reader.line_num, cells
        except csv.Error as error:
            raise _QuotingError(
                f"{path}, line {skip + reader.line_num}: a quotation mark is not closed: {error}"
            ) from error


class _QuotingError(SkimrankError):
    pass


def _uses_quotes(path: Path, skip: int) -> bool:
    """Spreadsheets quote the fields of a TSV file as in CSV. Most programs do not, and then a quote is just text."""
    try:
        for _ in _cells(path, skip, "\t", quoted=True):
            pass
    except _QuotingError:
        return False
    return True
