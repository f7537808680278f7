import re
from pathlib import Path

from ..errors import SkimrankError
from . import tables

COLUMNS = {"id": ("query_id", "qid", "_id", "topic"), "text": ("query", "question", "text", "title")}


def read_queries(path: str | Path) -> dict[str, str]:
    """From a table, or from a text file with one query a line. Queries with no id are numbered from 1."""
    path = Path(path)
    if path.suffix.lower() not in tables.SUFFIXES:
        with tables.open_text(path) as file:
            lines = [line.strip() for line in file if line.strip()]
        if any("\0" in line for line in lines):
            raise SkimrankError(f"{path}: not UTF-8 text")
        if not lines or not all(re.match(r"\S*\d\S*\t", line) for line in lines):
            return {str(number): line for number, line in enumerate(lines, 1)}
        raise SkimrankError(f"{path}: each line seems to start with an id and a tab; if so, name the file .tsv")
    queries: dict[str, str] = {}
    for number, row in enumerate(tables.read_table(path, COLUMNS, needed=("text",), positional=("id", "text")), 1):
        id_ = row.required("id") if "id" in row.fields else str(number)
        if id_ in queries:
            raise SkimrankError(f"{row.where}: duplicate query id {id_!r}")
        queries[id_] = row.required("text")
    return queries
