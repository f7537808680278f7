"""Documents with their ids, from files, folders, tables and BEIR folders."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ..documents.converters.conversion import convertible_suffixes
from ..documents.source import BINARY_SUFFIXES, TEXT_SUFFIXES, Document, file_in
from ..documents.text import DEFAULT_ENCODING, codec_for
from ..errors import blame, printable
from ..store.origins import Origin
from . import tables
from .rows import DocumentColumns, row_document

# Beside a corpus table, these only describe it.
_NOTICES = ("readme", "license", "licence", "citation")


class Located(NamedTuple):
    id: str
    document: Document
    origin: Origin
    where: str  # for messages
    number: int = 0  # of its row


class DocumentFiles:
    """Read afresh on each pass, so that a corpus need not fit in memory.

    `prefix` goes before every id, with a slash if it ends in a letter or a digit. `encoding` is that of text files and
    tables with no byte-order mark. `columns` names a table's column for `id`, `title`, `text`, `image` or `file`.
    """

    def __init__(
        self,
        paths: Iterable[str | Path] | str | Path,
        *,
        prefix: str = "",
        encoding: str = DEFAULT_ENCODING,
        columns: Mapping[str, str] | None = None,
    ) -> None:
        codec_for(encoding)  # refuses an unknown name before any file is read
        self.paths = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
        self._prefix = f"{prefix}/" if prefix[-1:].isalnum() else prefix
        self._encoding = encoding
        self._columns = DocumentColumns(columns or {})
        self.skipped: list[Path] = []  # files in a folder that are not read
        self.unread_columns: dict[Path, list[str]] = {}  # by table
        self.unread_sheets: dict[Path, list[str]] = {}  # by workbook that is a table

    def __iter__(self) -> Iterator[tuple[str, Document]]:
        return ((located.id, located.document) for located in self.located())

    def located(self) -> Iterator[Located]:
        self.skipped = []
        self.unread_columns = {}
        self.unread_sheets = {}
        for path in self.paths:
            with blame(path, OSError):
                is_folder = path.is_dir()
                inside = sorted(path.iterdir()) if is_folder else []
            if corpus := [file for file in inside if tables.table_name(file) == "corpus"]:
                yield from self._corpus_folder(corpus[0], inside)
            elif is_folder:
                yield from self._files(path, _walk(path))
            elif self._is_table(path):
                yield from self._table(path)
            else:
                yield self._file(path, Path(path.name))

    def _is_table(self, path: Path) -> bool:
        if tables.format_of(path) == ".xlsx" and tables.table_name(path) != "corpus":
            return self._columns.fill(path)
        return tables.format_of(path) is not None

    def _corpus_folder(self, table: Path, inside: list[Path]) -> Iterator[Located]:
        """In BEIR's layout, only the table holds documents. In any other folder, the files beside it do too."""
        accounted_for = {place_of(table)}
        for located in self._table(table):
            elements = located.document if isinstance(located.document, list) else [located.document]
            with blame(located.where, ValueError):  # no path may hold a NUL
                accounted_for.update(place_of(Path(file)) for file in elements if isinstance(file, os.PathLike))
            yield located
        beir = [path for path in inside if _is_beirs(path)]
        others = [
            path
            for path in _walk(table.parent)
            if place_of(path) not in accounted_for and path not in beir and path.parent not in beir
        ]
        if beir or all(path.stem.lower() in _NOTICES or not _is_document(path) for path in others):
            self.skipped += others
        else:
            yield from self._files(table.parent, others)

    def _files(self, root: Path, paths: Iterable[Path]) -> Iterator[Located]:
        for path in paths:
            if _is_document(path):
                yield self._file(path, path.relative_to(root))
            else:
                self.skipped.append(path)

    def _file(self, path: Path, name: Path) -> Located:
        origin = Origin(place_of(path), "")
        return Located(self._prefix + _file_id(name), file_in(path, self._encoding), origin, printable(path))

    def _table(self, path: Path) -> Iterator[Located]:
        place = place_of(path)
        stem = numbered_stem(path)
        for number, row in enumerate(self._columns.rows(path, self._encoding), 1):
            if number == 1 and (unread := [name for name, value in row.others.items() if isinstance(value, str)]):
                self.unread_columns[path] = unread
            id_ = row.required("id") if "id" in row.fields else f"{stem}{number}"
            document = row_document(row, path.parent, self._encoding)
            yield Located(self._prefix + id_, document, Origin(place, id_), row.where, number)
        if tables.format_of(path) == ".xlsx" and (sheets := self._columns.unread_sheets(path)):
            self.unread_sheets[path] = sheets


def numbered_stem(table: Path) -> str:
    """What comes before the number in the id of a row that has none of its own."""
    return f"{_file_id(Path(table.name))}:"


def _walk(folder: Path) -> Iterator[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError:
        yield folder  # reading it as a document fails in turn, and reports it by name
        return
    for path in paths:
        if not path.name.startswith((".", "~$", "__MACOSX")):
            yield from _walk(path) if _is_folder(path) else [path]


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not path.is_symlink()  # noqa: PTH112 - Path.is_dir raises where access is denied


def _is_document(path: Path) -> bool:
    return path.suffix.lower() in TEXT_SUFFIXES | BINARY_SUFFIXES | convertible_suffixes() or _is_folder(path)


def _is_beirs(path: Path) -> bool:
    return path.stem.lower() == "qrels" or tables.table_name(path) in ("queries", "qrels")


def place_of(path: Path) -> bytes:
    """The same however its folder is reached. A link to a file counts as a file of its own, as its id does."""
    return os.fsencode(Path(os.path.realpath(path.parent), path.name))


def _file_id(path: Path) -> str:
    """A file's name may hold bytes and control characters that an id may not."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in path.as_posix())
