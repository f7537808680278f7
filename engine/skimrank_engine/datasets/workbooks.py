"""An Excel workbook's cells, as the text that a CSV file of them would hold. It streams."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

from ..base.extras import require
from ..documents.converters.archives import check_archive
from ..documents.converters.workbooks import cell_text, open_workbook
from ..errors import SkimrankError, blame, printable

# A cell may refer to any of the workbook's strings, so all of those are held in memory.
_MOST_STRING_BYTES = 1 << 30


class Worksheet(NamedTuple):
    where: str
    name: str
    values: Any
    formulas: Any  # the same sheet, since openpyxl shows a formula or its result and never both

    def cells(self) -> Iterator[tuple[str, list[str]]]:
        """Each row with where it is, and without its last empty cells."""
        rows = zip(self.values.iter_rows(), self.formulas.iter_rows(), strict=True)
        with _damage_blamed(self.where):
            for number, (values, formulas) in enumerate(rows, 1):
                where = f"{self.where}, row {number}"
                if any(map(_is_uncalculated, values, formulas)):
                    raise SkimrankError(f"{where}: a formula has no saved result; open the file and save it again")
                cells = list(map(cell_text, values))
                while cells and not cells[-1]:
                    cells.pop()
                yield where, cells


@contextmanager
def visible_sheets(path: Path) -> Iterator[list[Worksheet]]:
    require("office", "openpyxl")
    with closing(_open(path, results=True)) as values, closing(_open(path, results=False)) as formulas:
        yield [
            Worksheet(f"{printable(path)}, sheet {own.title!r}", own.title, own, twin)
            for own, twin in zip(values.worksheets, formulas.worksheets, strict=True)
            if own.sheet_state == "visible"
        ]


def _open(path: Path, results: bool) -> Any:
    with _damage_blamed(printable(path)):
        with blame(printable(path), SkimrankError), ZipFile(path) as archive:
            check_archive(archive)
            held = sum(part.file_size for part in archive.infolist() if "/worksheets/" not in part.filename)
            if held > _MOST_STRING_BYTES:
                raise SkimrankError(f"it unpacks to over {_MOST_STRING_BYTES:,} bytes; save it as CSV")
        return open_workbook(path, results)


@contextmanager
def _damage_blamed(where: str) -> Iterator[None]:
    """openpyxl passes on whatever its parsers raise."""
    try:
        yield
    except SkimrankError:
        raise
    except Exception:
        with blame(f"{where}: not a readable .xlsx workbook", Exception):
            raise


def _is_uncalculated(result: Any, formula: Any) -> bool:
    """Libraries write formulas and leave their results to a spreadsheet. An empty text as a result has another type."""
    return bool(formula.data_type == "f" and result.value is None and result.data_type == "n")
