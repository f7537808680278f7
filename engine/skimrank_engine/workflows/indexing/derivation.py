"""Which entries `index` stores for a document, and which of them the store lacks."""

from collections.abc import Sequence
from typing import NamedTuple

from ...base.hashing import digest
from ...documents.plan import Sheet
from ...errors import SkimrankError
from ...pairs.corpus import Candidate, owners_of
from ...pairs.windows import Window
from ...scoring.encoding import Wanted
from ...scoring.pipeline import Pipeline
from ...scoring.routes import PrefixRoute, Route


class Derived(NamedTuple):
    """An entry's key, and all that it is made from."""

    key: str
    shape: str  # everything but the pixels
    sheets: tuple[Sheet, ...]


class Derivation:
    def __init__(self, pipeline: Pipeline, instruction: str | None, exact_prefixes: bool) -> None:
        """It has the prefixes of `fast` mode if there is a readout, and those of `exact` only on request."""
        self._pipeline = pipeline
        readout = pipeline.readouts.find(instruction)
        routes = [pipeline.router.fast(readout)] if readout else []
        self._sheet_route = routes[0] if routes else pipeline.router.whole(instruction)
        if exact_prefixes:
            routes.append(pipeline.router.exact(instruction))
            if not isinstance(routes[-1], PrefixRoute):
                why = "this prompt puts the query first" if pipeline.settings.prefix_cache else "prefix_cache is off"
                raise SkimrankError(f"exact mode could not use prefixes, since {why}")
        self.prefix_routes = [route for route in routes if isinstance(route, PrefixRoute)]
        disk = pipeline.store.disk
        self.keeps_visual_tokens = not disk or disk.keeps_visual_tokens()

    def entries(self, candidate: Candidate) -> list[Derived]:
        sheets = self._sheets([candidate]).values()
        derived = [Derived(key, f"sheet {sheet.size}", (sheet,)) for key, _, sheet in sheets]
        for index, route in enumerate(self.prefix_routes):
            for window in _windows(route, [candidate]):
                arrays = window.ids, window.positions, window.cells, window.picks
                shape = digest(index, *(None if array is None else array.tobytes() for array in arrays))
                derived.append(Derived(route.prefixes.key(window), shape, window.sheets))
        return derived

    def is_in_one_piece(self, candidate: Candidate) -> bool:
        return candidate.outline.pages <= 1 and len(_windows(self._sheet_route, [candidate])) == 1

    def absent_sheets(self, candidates: Sequence[Candidate]) -> list[Wanted]:
        wanted = self._sheets(candidates)
        absent = self._pipeline.tiers.absent(wanted)
        return [item for key, item in wanted.items() if key in absent]

    def absent_prefixes(self, route: PrefixRoute, candidates: Sequence[Candidate]) -> list[Window]:
        wanted = {route.prefixes.key(window): window for window in _windows(route, candidates)}
        absent = self._pipeline.tiers.absent(wanted)
        return [window for key, window in wanted.items() if key in absent]

    def _sheets(self, candidates: Sequence[Candidate]) -> dict[str, Wanted]:
        if not self.keeps_visual_tokens:
            return {}
        return self._pipeline.encoder.wanted(_windows(self._sheet_route, candidates), owners_of(candidates))


def _windows(route: Route, candidates: Sequence[Candidate]) -> list[Window]:
    """Those that a short query will ask for."""
    return [window for own in route.windows(route.prompt("?"), candidates) for window in own]
