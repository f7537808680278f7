"""Which row of a table is its header, and which column holds each field."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ..errors import SkimrankError, listed

# From a field to the column names that can hold it, best first.
Columns: TypeAlias = Mapping[str, Sequence[str]]
# A row's cells under each delimiter that it might have.
Splits: TypeAlias = Mapping[str, list[str]]

HEADER_WITHIN = 20  # rows


class Header(NamedTuple):
    rows: int  # that come before the data
    delimiter: str
    names: list[str]


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


class Wanted(NamedTuple):
    """A table must have a column for one of the `needed` fields."""

    columns: Columns
    needed: Sequence[str]
    advice: str = ""

    def match(self, names: Sequence[str], where: object) -> dict[str, str]:
        """Letter case, spaces and punctuation in a column's name do not matter, unless two columns then clash."""
        plain_names = [plain(name) for name in names]
        found = {}
        for field, options in self.columns.items():
            if option := next((option for option in options if plain(option) in plain_names), None):
                clashing = [name for name, other in zip(names, plain_names, strict=True) if other == plain(option)]
                if len(clashing) > 1 and clashing.count(option) != 1:
                    raise SkimrankError(f"{where}: more than one column could be the {field}: {listed(clashing)}")
                found[field] = option if option in clashing else clashing[0]
        return found

    def header(self, rows: Sequence[Splits], where: object) -> Header | None:
        """Spreadsheets put titles above it."""

        def as_header(splits: Splits) -> tuple[str, dict[str, str]]:
            readings = [(delimiter, self.match(names, where)) for delimiter, names in splits.items()]
            return max(readings, key=lambda reading: len(reading[1]))

        for number, splits in enumerate(rows, 1):
            delimiter, found = as_header(splits)
            names = splits[delimiter]
            # A title such as "Summary" may be a column's name too.
            is_lone_name = found and _filled(names) == 1
            if is_lone_name and any(len(as_header(later)[1]) > 1 for later in rows[number:][:3]):
                continue
            # Under a header with unknown names, a row may hold the word "text". A title is narrower than the header.
            above = max((_filled(earlier[delimiter]) for earlier in rows[: number - 1]), default=0)
            if found.keys() & self.needed and (len(found) > 1 or above < max(len(names), 2)):
                return Header(number, delimiter, names)
        return None

    def no_header(self, rows: Sequence[Splits], where: object) -> SkimrankError:
        widest = (max(splits.values(), key=len) for splits in rows)
        return self.not_among(next(filter(any, widest), []), where)

    def not_among(self, names: Sequence[str], where: object) -> SkimrankError:
        options = ", ".join(name for field in self.needed for name in self.columns[field])
        found = f"it has {listed([name[:40] for name in names])}" if names else ""
        return SkimrankError(
            "; ".join(filter(None, [f"{where}: no column is named one of {options}", found, self.advice]))
        )


def _filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))
