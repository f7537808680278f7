"""Options that a library's own signature lets through unchecked."""

from collections.abc import Collection, Iterable

from skimrank_engine.errors import SkimrankError, listed


def refuse_unknown(options: Iterable[str], without_effect: Collection[str]) -> None:
    if unknown := [name for name in options if name not in without_effect]:
        raise SkimrankError(f"unsupported option {listed(unknown)}")
