"""One table as Markdown, CSV and LaTeX. Names come from users' files and folders, and stay text in each."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from skimrank_engine.datasets.metrics import Interval
from skimrank_engine.errors import printable

Figure: TypeAlias = Interval | float | None

_ABSENT = "–"
_LATEX = {character: rf"\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",  # babel makes it a command
    # At the start of a row, these would be read as arguments of the line break before it.
    "[": "{[}",
    "*": "{*}",
}


class Column(NamedTuple):
    heading: str
    figures: Sequence[Figure]  # one a system
    written: Callable[[float], str]  # for a reader; CSV has the whole number

    def cell(self, index: int, span: str = " to ") -> str:
        figure = self.figures[index]
        if isinstance(figure, Interval):
            mean, low, high = map(self.written, figure)
            return f"{mean} ({low}{span}{high})"
        return _ABSENT if figure is None else self.written(figure)


class Table(NamedTuple):
    systems: Sequence[str]
    columns: Sequence[Column]
    caption: str

    @property
    def headings(self) -> list[str]:
        return ["System", *(column.heading for column in self.columns)]

    def rows(self, escape: Callable[[str], str] = str, span: str = " to ") -> list[list[str]]:
        return [
            [escape(system), *(column.cell(index, span) for column in self.columns)]
            for index, system in enumerate(self.systems)
        ]


def as_markdown(table: Table) -> str:
    rule = ["---", *["---:"] * len(table.columns)]
    rows = [list(map(_markdown_text, table.headings)), rule, *table.rows(_markdown_text)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{_markdown_text(table.caption)}\n"


def as_csv(table: Table) -> str:
    """An interval takes three columns."""
    columns: list[list[object]] = [["System", *map(_csv_text, table.systems)]]
    for heading, figures, _ in table.columns:
        if any(isinstance(figure, Interval) for figure in figures):
            for index, ending in enumerate(("", " low", " high")):
                parts = [figure[index] if isinstance(figure, Interval) else None for figure in figures]
                columns.append([_csv_text(heading + ending), *parts])
        else:
            columns.append([_csv_text(heading), *figures])
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(zip(*columns, strict=True))
    return text.getvalue()


def as_latex(table: Table) -> str:
    """It needs the booktabs package."""

    def line(name: str, *figures: str) -> str:
        signed = (figure.replace("-", "$-$").replace(_ABSENT, "--") for figure in figures)
        return " & ".join([name, *signed]) + r" \\"

    lines = [
        r"\begin{table*}",
        r"\centering\small",
        rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
        r"\toprule",
        " & ".join(map(_latex_text, table.headings)) + r" \\",
        r"\midrule",
        *(line(*row) for row in table.rows(_latex_text, span=", ")),
        r"\bottomrule",
        r"\end{tabular}",
        rf"\caption{{{_latex_text(table.caption)}}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _markdown_text(name: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~&$#])", r"\\\1", printable(name))


def _csv_text(name: str) -> str:
    """A spreadsheet would run a cell that starts as a formula does, and so would one that splits at semicolons."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])", r"\1'", printable(name))


def _latex_text(name: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in printable(name))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # doubled, they would join into a dash or a quotation mark
