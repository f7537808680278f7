import re
from pathlib import Path

from ..documents.text import DEFAULT_ENCODING, well_formed
from ..errors import SkimrankError
from . import tables
from .delimited import TextFile
from .headers import Columns

COLUMNS = {"id": ("query_id", "qid", "_id", "topic"), "text": ("query", "question", "text", "title")}


def read_queries(path: str | Path, *, encoding: str = DEFAULT_ENCODING) -> dict[str, str]:
    """From a table, or from a text file with one query a line. Queries with no id are numbered from 1."""
    path = Path(path)
    if not tables.format_of(path):
        file = TextFile(path, encoding)
        lines = [well_formed(line).strip() for _, line in file.filled_lines()]
        if not lines or not all(re.match(r"\S*\d\S*\t", line) for line in lines):
            return {str(number): line for number, line in enumerate(lines, 1)}
        raise SkimrankError(f"{file}: each line seems to start with an id and a tab; if so, name the file .tsv")
    return {id_: row.required("text") for id_, row in query_rows(path, COLUMNS, encoding).items()}


def query_rows(table: Path, columns: Columns, encoding: str) -> dict[str, tables.Row]:
    """By id."""
    found: dict[str, tables.Row] = {}
    rows = tables.read_table(table, columns, needed=("text",), positional=("id", "text"), encoding=encoding)
    for number, row in enumerate(rows, 1):
        id_ = row.required("id") if "id" in row.fields else str(number)
        if id_ in found:
            raise SkimrankError(f"{row.where}: duplicate query id {id_!r}")
        found[id_] = row
    return found
