from importlib.util import find_spec

from ..errors import SkimrankError


def require(extra: str, *modules: str) -> None:
    """Call this before importing an optional package, so that its absence names the install command."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise SkimrankError(f'{missing[0]} is not installed: in a clone of skimrank, run `pip install ".[{extra}]"`')
