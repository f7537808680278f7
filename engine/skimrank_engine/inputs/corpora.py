"""Documents with their ids, from files, folders, tables and BEIR folders."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ..documents.source import BINARY_SUFFIXES, TEXT_SUFFIXES, Document, Element
from ..errors import SkimrankError
from . import tables

COLUMNS = {
    "id": ("_id", "doc_id", "document_id", "corpus_id", "docno", "pid", "passage_id"),
    "title": ("title",),
    "text": ("text", "contents", "content", "body", "passage", "document"),
    "image": ("image",),
    "file": ("path", "file"),
}


class DocumentFiles:
    """Read afresh on each pass, so that a corpus need not fit in memory."""

    def __init__(self, paths: Sequence[str | Path]) -> None:
        self._paths = [Path(path) for path in paths]
        self.skipped: list[Path] = []  # files in a folder that are of no supported kind

    def __iter__(self) -> Iterator[tuple[str, Document]]:
        self.skipped = []
        for path in self._paths:
            if path.is_dir():
                corpus = sorted(file for file in path.iterdir() if file.stem.lower() == "corpus" and _is_table(file))
                yield from _table(corpus[0]) if corpus else self._folder(path, path)
            elif _is_table(path):
                yield from _table(path)
            else:
                yield _file_id(Path(path.name)), path

    def _folder(self, root: Path, folder: Path) -> Iterator[tuple[str, Document]]:
        try:
            paths = sorted(folder.iterdir())
        except OSError:
            # Reading it as a document fails in turn, and reports it by name.
            yield _file_id(folder.relative_to(root)), folder
            return
        for path in paths:
            if path.name.startswith((".", "~$", "__MACOSX")):
                continue
            if path.is_dir() and not path.is_symlink():
                yield from self._folder(root, path)
            elif path.suffix.lower() in TEXT_SUFFIXES | BINARY_SUFFIXES:
                yield _file_id(path.relative_to(root)), path
            else:
                self.skipped.append(path)


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in tables.SUFFIXES


def _file_id(path: Path) -> str:
    """A file's name may hold bytes and control characters that an id may not."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in path.as_posix())


def _table(path: Path) -> Iterator[tuple[str, Document]]:
    rows = tables.read_table(path, COLUMNS, needed=("text", "image", "file"), positional=("id", "text"))
    for number, row in enumerate(rows, 1):
        yield row.required("id") if "id" in row.fields else f"{path.name}:{number}", row_document(row, path.parent)


def row_document(row: tables.Row, folder: Path) -> Document:
    """Title and text are joined as BEIR joins them. Beside a text column, a path only says where the text came from."""
    elements: list[Element] = []
    for field in ("image",) if "text" in row.fields else ("image", "file"):
        value = row.fields.get(field)
        if isinstance(value, dict):  # how Hugging Face datasets store an image
            value = value.get("bytes") or value.get("path")
        if value and not isinstance(value, str | bytes):
            raise SkimrankError(f"{row.where}: the {field} must be a path or bytes")
        if value:
            elements.append(value if isinstance(value, bytes) else folder / value.strip())
    text = f"{row.text('title')} {row.text('text')}".strip()
    if text or not elements:
        elements.append(text)
    return elements[0] if len(elements) == 1 else elements
