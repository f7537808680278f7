"""A text file as lines, or as the cells of CSV. Both stream, from a `.gz` file too."""

import csv
import gzip
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader
from itertools import islice
from pathlib import Path

from ..documents.text import decoding
from ..errors import SkimrankError, blame, printable

_LONGEST_CELL = 1 << 28


class _QuotingError(SkimrankError):
    pass


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str

    def __str__(self) -> str:
        return printable(self.path)

    def lines(self) -> Iterator[str]:
        faults = OSError, EOFError, zlib.error, SkimrankError
        with blame(self, *faults), self._open() as file, decoding(file, self.encoding) as text:
            while line := text.readline(_LONGEST_CELL + 1):
                if len(line) > _LONGEST_CELL:  # a small compressed file can hold a line that no memory would
                    raise SkimrankError(f"a line is over the limit of {_LONGEST_CELL:,} characters")
                yield line.lstrip("\ufeff")  # files that were joined with `cat` keep their marks

    def filled_lines(self) -> Iterator[tuple[str, str]]:
        """Each with where it is."""
        name = str(self)
        return ((f"{name}, line {number}", line) for number, line in enumerate(self.lines(), 1) if line.strip())

    def cells(self, skip: int, delimiter: str, quoted: bool) -> Iterator[tuple[str, list[str]]]:
        name = str(self)
        reader = csv.reader(
            islice(self.lines(), skip, None),
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        _allow_long_cells()
        try:
            for cells in reader:
                yield f"{name}, line {skip + reader.line_num}", cells
        except csv.Error as error:
            where = f"{name}, line {skip + reader.line_num}"
            raise _QuotingError(f"{where}: a quotation mark is not closed: {error}") from error

    def uses_quotes(self, skip: int) -> bool:
        """Spreadsheets quote the fields of a TSV file as in CSV. Most programs do not, and then a quote is text."""
        try:
            for _ in self.cells(skip, "\t", quoted=True):
                pass
        except _QuotingError:
            return False
        return True

    def _open(self) -> BufferedReader:
        return BufferedReader(gzip.open(self.path)) if self.path.suffix.lower() == ".gz" else self.path.open("rb")


def split_line(line: str, delimiter: str) -> list[str]:
    _allow_long_cells()
    return [name.strip() for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _allow_long_cells() -> None:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
