"""Where an outline comes from: memory, else the store's layouts, else a new plan of its source."""

from collections.abc import Collection, Iterator, Sequence

from ..base.lru import Lru
from ..documents.plan import Plan
from ..documents.source import Limits, Source
from ..documents.workers import outcomes
from ..errors import SkimrankError, named
from ..models.model import Model
from ..store.reading import stored_source
from ..store.store import Store
from .layout import Layout
from .outline import Outline
from .windows import Windower


class Outlines:
    def __init__(self, model: Model, store: Store, windower: Windower, cache_bytes: int) -> None:
        self._model = model
        self._store = store
        self._windower = windower
        self._kept: Lru[Outline] = Lru(cache_bytes)

    def of_sources(
        self, sources: Sequence[Source], limits: Limits, bulk: bool, most_tokens: int | None, is_stored: bool
    ) -> list[Outline | SkimrankError]:
        found: dict[str, Outline | SkimrankError] = {**self._known([source.key for source in sources])}
        missing = {source.key: source for source in sources if source.key not in found}
        profile = self._model.profile
        calls = [(source, profile.page, profile.text_as, limits, is_stored) for source in missing.values()]
        for key, plan in zip(missing, outcomes(profile.planner, calls, bulk), strict=True):
            found[key] = plan if isinstance(plan, SkimrankError) else self._tokenised(key, plan, most_tokens)
        return [found[source.key] for source in sources]

    def of_source(
        self, source: Source, name: str, limits: Limits, most_tokens: int | None = None, is_stored: bool = False
    ) -> Outline:
        (outline,) = self.of_sources([source], limits, False, most_tokens, is_stored)
        if isinstance(outline, SkimrankError):
            raise named(name, outline) from outline
        return outline

    def stored(
        self, sources: Sequence[str], pages: Sequence[int | None], ids: Sequence[str], limits: Limits
    ) -> Iterator[Outline]:
        """Each holds its page, if one is named, and may hold more.

        Those that are not in memory are unpacked in turn, so an allowance ends a huge request early.
        """
        keys = list(map(_key, sources, pages))
        outlines = self._kept.get(keys)
        if len(outlines) < len(keys):
            outlines |= self._kept.get(source for source, page in zip(sources, pages, strict=True) if page)
        catalogue = self._store.catalogue
        recipe = self._model.identity.layouts
        missing = dict.fromkeys(source for source, page in zip(sources, pages, strict=True) if not page)
        layouts = catalogue.layouts([source for source in missing if source not in outlines], recipe)
        unsaved = []
        for key, source, page, id_ in zip(keys, sources, pages, ids, strict=True):
            outline = outlines.get(key) or outlines.get(source)
            if not outline and page:
                outline = self._from_stored(source, catalogue.page_layout(source, recipe, page), page)
            if not outline:
                rows = catalogue.layouts([source], recipe) if page else layouts
                data = next(own for found, own in rows if found == source)
                if not (outline := self._from_stored(source, data)):  # indexed under other settings or fonts
                    name = repr(id_)
                    outline = self.of_source(stored_source(self._store, source, name), name, limits, is_stored=True)
                    unsaved.append(outline)
                elif page in outline.own_pages():  # it was stored before each page had a layout
                    unsaved.append(outline)
            outlines[_key(source, outline.page)] = outline
            yield outline
        if unsaved:
            catalogue.cache_layouts(recipe, [row for outline in unsaved for row in outline.layout_rows()])

    def keep(self, outline: Outline) -> None:
        if outline.layout.is_whole:
            self._kept.put(_key(outline.source, outline.page), outline, outline.bytes)

    def forget(self, sources: Collection[str]) -> None:
        self._kept.drop(lambda outline: outline.source in sources)

    def _known(self, sources: Sequence[str]) -> dict[str, Outline]:
        outlines = self._kept.get(sources)
        missing = [source for source in sources if source not in outlines]
        for source, data in self._store.catalogue.layouts(missing, self._model.identity.layouts):
            if outline := self._from_stored(source, data):
                outlines[source] = outline
        return outlines

    def _from_stored(self, source: str, data: bytes | None, page: int | None = None) -> Outline | None:
        if data is None or not (layout := Layout.from_json(data)).is_current:
            return None
        return self._new(source, layout, page)

    def _tokenised(self, source: str, plan: Plan, most_tokens: int | None) -> Outline | SkimrankError:
        try:
            return self._new(source, Layout.from_plan(plan, self._model.prompter, most_tokens))
        except SkimrankError as error:
            return error

    def _new(self, source: str, layout: Layout, page: int | None = None) -> Outline:
        outline = Outline(source, layout, self._windower, self._model.profile.pair_tokens, page)
        self.keep(outline)
        return outline


def _key(source: str, page: int | None) -> str:
    return f"{source}/{page}" if page else source
