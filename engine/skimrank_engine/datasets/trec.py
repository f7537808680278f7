"""Runs and relevance judgements: in TREC's columns, or in a table with a header, as BEIR has them."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from ..base.page_ids import page_id
from ..documents.text import DEFAULT_ENCODING
from ..errors import SkimrankError
from . import tables
from .delimited import TextFile

# From query id to document id to score or grade.
Run: TypeAlias = Mapping[str, Mapping[str, float]]

COLUMNS = {
    "query": ("query_id", "qid", "topic", "query"),
    "document": ("corpus_id", "doc_id", "document_id", "docno", "pid", "passage_id"),
    "score": ("score", "relevance", "rel", "grade", "label"),
    "page": ("page", "page_number"),
}
_REQUIRED = ("query", "document", "score")


def read_run(path: str | Path, *, encoding: str = DEFAULT_ENCODING) -> dict[str, dict[str, float]]:
    """Each query's documents, best first."""
    run: dict[str, dict[str, float]] = {}
    for row in _rows(TextFile(Path(path), encoding), "query Q0 document rank score tag"):
        query, document, score = _entry(row)
        if run.setdefault(query, {}).setdefault(document, score) != score:
            raise SkimrankError(f"{row.where}: query {query!r} has a second, different score for {document!r}")
    return {query: dict(sorted(scores.items(), key=lambda item: -item[1])) for query, scores in run.items()}


def read_qrels(path: str | Path, *, encoding: str = DEFAULT_ENCODING) -> dict[str, dict[str, float]]:
    """Of two judgements of one pair the last holds, as in MTEB, BEIR and ViDoRe."""
    qrels: dict[str, dict[str, float]] = {}
    for row in _rows(TextFile(Path(path), encoding), "query iteration document score"):
        query, document, grade = _entry(row)
        qrels.setdefault(query, {})[document] = grade
    return qrels


def _rows(file: TextFile, trec_layout: str) -> Iterator[tables.Row]:
    names = trec_layout.split()
    if tables.format_of(file.path) and not _starts_as_trec(file, names):
        positional = () if "rank" in names else _REQUIRED
        yield from tables.read_table(file.path, COLUMNS, ("document",), positional, file.encoding)
        return
    for where, line in file.filled_lines():
        if len(fields := line.split()) != len(names):
            raise SkimrankError(f"{where}: expected the {len(names)} fields `{trec_layout}`")
        yield tables.Row(where, dict(zip(names, fields, strict=True)))


def _starts_as_trec(file: TextFile, names: list[str]) -> bool:
    """TREC files often go by the suffix .tsv."""
    if tables.format_of(file.path) != ".tsv":
        return False
    fields = next((line.split() for _, line in file.filled_lines()), [])
    return len(fields) == len(names) and bool(re.fullmatch(r"[Qq]?\d+", fields[1]))


def _entry(row: tables.Row) -> tuple[str, str, float]:
    query, document, written = map(row.required, _REQUIRED)
    try:
        score = float(written)
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise SkimrankError(f"{row.where}: the score {written!r} is not a finite number written like 1234.5")
    if page := row.text("page"):
        # pandas writes 3.0 in a column that has empty cells.
        if not (number := re.fullmatch(r"0*([1-9][0-9]{0,8})(\.0+)?", page)):
            raise SkimrankError(f"{row.where}: the page {page!r} is not a whole number from 1")
        document = page_id(document, int(number[1]))
    return query, document, score
