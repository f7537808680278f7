"""What callers hand to an adapter, checked before it is used."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

from skimrank_engine.errors import SkimrankError, listed

T = TypeVar("T")


def in_order(values: Iterable[T], what: str) -> list[T]:
    """By position, since a pandas Series is indexed by its labels and a generator not at all."""
    if hasattr(values, "columns"):  # a table would iterate over the names of its columns
        raise SkimrankError(f"{what} must be a list, not a table; give a column, or zip two for pairs")
    if isinstance(values, str | bytes | Mapping | set | frozenset) or not isinstance(values, Iterable):
        raise SkimrankError(f"{what} must be a list; got {type(values).__name__}")
    # An array's own list holds Python's types, not its library's scalars.
    return list(values.tolist() if hasattr(values, "tolist") else values)


def refuse_unknown(options: Mapping[str, Any], without_effect: Collection[str]) -> None:
    if unknown := [name for name in options if name not in without_effect]:
        raise SkimrankError(f"unsupported option {listed(unknown)}")
