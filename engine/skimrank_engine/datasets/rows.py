"""From a table's row to a document."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..documents.source import BINARY_SUFFIXES, TEXT_SUFFIXES, Document, Element, file_in
from ..documents.text import DEFAULT_ENCODING
from ..errors import SkimrankError, listed
from . import tables
from .headers import Wanted, plain

COLUMNS = {
    "id": ("_id", "doc_id", "document_id", "corpus_id", "docno", "pid", "passage_id"),
    "title": ("title",),
    "text": ("text", "contents", "content", "body", "passage", "document"),
    "description": ("description", "abstract", "summary", "caption"),
    "image": ("image",),
    "file": ("path", "file"),
}
_CHOOSABLE = ("id", "title", "text", "image", "file")
_CONTENT = ("text", "description", "image", "file")
_FILE_SUFFIXES = TEXT_SUFFIXES | BINARY_SUFFIXES | {".doc", ".docx", ".htm", ".html", ".ppt", ".pptx", ".xls", ".xlsx"}
_CHOOSE = "choose with --text-column, --image-column or --file-column (in Python, columns={'text': NAME})"


class DocumentColumns:
    """The usual names, but for the fields whose column the user has `chosen`."""

    def __init__(self, chosen: Mapping[str, str]) -> None:
        if unknown := [field for field in chosen if field not in _CHOOSABLE]:
            raise SkimrankError(f"columns: {listed(unknown)} is not one of {', '.join(_CHOOSABLE)}")
        self._chosen = chosen
        taken = {plain(name) for name in chosen.values()}
        self._names: dict[str, Sequence[str]] = {
            field: (chosen[field],) if field in chosen else [name for name in names if plain(name) not in taken]
            for field, names in COLUMNS.items()
        }
        if "text" in chosen:
            self._names["description"] = ()
        elif "file" in chosen:  # or a text column would stand in for the file
            self._names["text"] = ()
        self._wanted = Wanted(self._names, _CONTENT)

    def fill(self, workbook: Path) -> bool:
        """Whether a workbook is a table of documents. Any other is one document, whose sheets are its pages."""
        if self._chosen:
            return True
        try:
            sheets = list(tables.sheet_fields(workbook, self._wanted).values())
        except SkimrankError:
            return False  # reading it as a document reports whatever matters there
        if len(sheets) == 1:
            return bool(sheets[0] & {"id", "text"})
        return any(fields >= {"id", "text"} for fields in sheets)

    def unread_sheets(self, workbook: Path) -> list[str]:
        return [name for name, fields in tables.sheet_fields(workbook, self._wanted).items() if not fields]

    def rows(self, path: Path, encoding: str) -> Iterator[tables.Row]:
        positional = () if self._chosen else ("id", "text")
        is_first = True
        for row in tables.read_table(path, self._names, _CONTENT, positional, encoding, advice=_CHOOSE):
            # A line of JSON may leave out what it has no value for, but a mistyped name must not pass for that.
            if is_first and (absent := [name for field, name in self._chosen.items() if field not in row.fields]):
                raise SkimrankError(f"{row.where}: no column is named {listed(absent)}; it has {listed(row.columns)}")
            if not self._chosen.keys() & {"text", "file"}:
                _refuse_doubt(row, is_first)
            is_first = False
            yield row


def _refuse_doubt(row: tables.Row, is_first: bool) -> None:
    """Where the column that would be read is likely not the one that holds the text."""
    fields = row.fields
    column = row.names.get("text", "text")
    if is_first and plain(column) != "text":
        if _is_file_name(text := row.text("text")):
            raise SkimrankError(
                f"{row.where}: the column {column!r} holds a file's name, {text!r}; "
                f"among {listed(row.columns)}, {_CHOOSE}"
            )
        if plain(column) == "document" and "description" in fields:
            raise SkimrankError(f"{row.where}: {column!r} or {row.names['description']!r} could be the text; {_CHOOSE}")
    if not fields.keys() & {"text", "description"} and not fields.get("image") and not fields.get("file"):
        unread = [name for name, value in row.others.items() if isinstance(value, str) and value.strip()]
        if unread:
            raise SkimrankError(
                f"{row.where}: it has no image or file, and its text may be in {listed(unread)}; {_CHOOSE}"
            )


def _is_file_name(text: str) -> bool:
    match = re.fullmatch(r".{1,255}(\.\w+)", text)
    return bool(match and match[1].lower() in _FILE_SUFFIXES)


def row_document(row: tables.Row, folder: Path, encoding: str = DEFAULT_ENCODING) -> Document:
    """Title and text are joined as BEIR joins them. Beside a text column, a path only says where the text came from."""
    elements: list[Element] = []
    body = row.text("text")
    has_file = False
    for field in ("image",) if "text" in row.fields else ("image", "file"):
        value = row.fields.get(field)
        if isinstance(value, dict):  # how Hugging Face datasets store an image
            value = value.get("bytes") or value.get("path")
        if isinstance(value, str):
            value = value.strip()
        if value and not isinstance(value, str | bytes):
            raise SkimrankError(f"{row.where}: the {field} must be a path or bytes")
        if value:
            elements.append(value if isinstance(value, bytes) else file_in(folder / value, encoding))
            has_file = field == "file"
    if not body and not has_file:
        body = row.text("description")
    text = f"{row.text('title')} {body}".strip()
    if text or not elements:
        elements.append(text)
    return elements[0] if len(elements) == 1 else elements
