"""From ids and inline documents to candidates whose windows are known."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from ..base.lru import Lru
from ..base.page_ids import Id, no_such_page, pick_ids
from ..documents.picks import Inline, read_picks
from ..documents.plan import Plan
from ..documents.source import Document, Limits, Source, read_source
from ..documents.workers import outcomes
from ..errors import SkimrankError, UnknownIdError, blame, named
from ..models.model import Model
from ..store.reading import stored_source
from ..store.store import Store, check_ids
from .allowance import Allowance
from .layout import Layout
from .outline import Outline
from .selection import Selection
from .windows import Windower


@dataclass(slots=True)
class Candidate:
    outline: Outline
    id: str | None = None
    source: Source | None = None  # None where it is in the store
    given_name: str | None = None
    index: int = 0  # in the request, which may give each of a document's pages as a candidate

    @property
    def name(self) -> str:
        """For error messages."""
        return self.given_name or repr(self.id)


# The candidate that each window comes from, by its source.
Owners: TypeAlias = Mapping[str, Candidate]


def owners_of(candidates: Iterable[Candidate]) -> Owners:
    return {candidate.outline.source: candidate for candidate in candidates}


class Corpus:
    def __init__(self, model: Model, store: Store, limits: Limits, cache_bytes: int) -> None:
        self._model = model
        self.store = store
        self.limits = limits
        self.windower = Windower(model.profile, model.prompter)
        self._outlines: Lru[Outline] = Lru(cache_bytes)

    def inline(self, documents: Sequence[Inline], selection: Selection | None = None) -> Iterator[Candidate]:
        if isinstance(documents, str | bytes) or not isinstance(documents, Collection) or isinstance(documents, dict):
            raise SkimrankError(f"documents must be a list; got {type(documents).__name__}")
        return self._inline(documents, selection or Selection())

    def read(self, document: Document, name: str, allowance: Allowance | None = None) -> Candidate:
        source = read_source(document, name, self.limits)
        (candidate,) = self._read(source, name, None, Selection(allowance))
        return candidate

    def outlines(
        self,
        sources: Sequence[Source],
        bulk: bool,
        most_tokens: int | None = None,
        is_stored: bool = False,
        limits: Limits | None = None,
    ) -> list[Outline | SkimrankError]:
        found: dict[str, Outline | SkimrankError] = {**self._known([source.key for source in sources])}
        missing = {source.key: source for source in sources if source.key not in found}
        profile = self._model.profile
        limits = limits or self.limits
        calls = [(source, profile.page, profile.text_as, limits, is_stored) for source in missing.values()]
        for key, plan in zip(missing, outcomes(profile.planner, calls, bulk), strict=True):
            found[key] = plan if isinstance(plan, SkimrankError) else self._tokenised(key, plan, most_tokens)
        return [found[source.key] for source in sources]

    def stored(self, ids: Sequence[Id], selection: Selection | None = None) -> list[Candidate]:
        selection = selection or Selection()
        names, pages = pick_ids(ids, self.known_ids)
        if selection.skip_unknown:
            known = self.known_ids(names)
            indices: Sequence[int] = [index for index, name in enumerate(names) if name in known]
            names = [names[index] for index in indices]
            sources = [known[name] for name in names]
        else:
            indices = range(len(names))
            sources = self.store.sources_of(names)
        candidates = []
        for index, name, outline in zip(indices, names, self._stored_outlines(sources, names), strict=True):
            chosen = self._chosen(outline, pages[index], selection)
            if not chosen and not selection.skip_unknown:
                raise UnknownIdError(no_such_page(repr(name), pages[index], outline.last_page))
            for own in chosen:
                candidates.append(Candidate(own, name, None, None, index))
        return candidates

    def known_ids(self, ids: Sequence[str]) -> dict[str, str]:
        """Those that are stored, with their sources."""
        check_ids(ids)
        return self.store.catalogue.sources_of(ids)

    def source_of(self, candidate: Candidate) -> Source:
        return candidate.source or self.stored_source(candidate.outline.source, candidate.name)

    def stored_source(self, key: str, name: str) -> Source:
        return stored_source(self.store, key, name)

    def forget(self, sources: Collection[str]) -> None:
        self._outlines.discard(sources)

    def _inline(self, documents: Sequence[Inline], selection: Selection) -> Iterator[Candidate]:
        for index, (source, page) in enumerate(read_picks(documents, self.limits)):
            for candidate in self._read(source, source.name or f"document {index}", page, selection):
                candidate.index = index
                yield candidate

    def _read(self, source: Source, name: str, page: int | None, selection: Selection) -> list[Candidate]:
        limits = self.limits
        if page is not None:  # the file's other pages are only measured
            limits = replace(limits, pages=max(limits.pages, Limits.pages))
        outline = self._outline(source, name, selection.most_tokens, limits=limits)
        with blame(name, SkimrankError):  # an outline that was at hand has not been checked
            limits.check("pages", outline.pages)
        if not (chosen := self._chosen(outline, page, selection)):
            raise SkimrankError(no_such_page(name, page, outline.last_page))
        return [Candidate(own, None, source, name) for own in chosen]

    def _chosen(self, outline: Outline, page: int | None, selection: Selection) -> list[Outline]:
        size = outline.bytes
        chosen = selection.take(outline, page)
        if outline.bytes != size:
            self._keep(outline)
        return chosen

    def _stored_outlines(self, sources: Sequence[str], ids: Sequence[str]) -> Iterator[Outline]:
        """Those that are not in memory are unpacked in turn, so an allowance ends a huge request early."""
        outlines = self._outlines.get(sources)
        recipe = self._model.identity.layouts
        missing = dict.fromkeys(source for source in sources if source not in outlines)
        layouts = self.store.catalogue.layouts(list(missing), recipe)
        planned_again = []
        for source, id_ in zip(sources, ids, strict=True):
            if source not in outlines:
                if not (outline := self._from_stored(*next(layouts))):  # indexed under other settings or fonts
                    outline = self._outline(self.stored_source(source, repr(id_)), repr(id_), is_stored=True)
                    planned_again.append((source, outline.layout.to_json()))
                outlines[source] = outline
            yield outlines[source]
        if planned_again:
            self.store.catalogue.cache_layouts(recipe, planned_again)

    def _known(self, sources: Sequence[str]) -> dict[str, Outline]:
        outlines = self._outlines.get(sources)
        missing = [source for source in sources if source not in outlines]
        for source, data in self.store.catalogue.layouts(missing, self._model.identity.layouts):
            if outline := self._from_stored(source, data):
                outlines[source] = outline
        return outlines

    def _from_stored(self, source: str, data: bytes | None) -> Outline | None:
        if data is None or not (layout := Layout.from_json(data)).is_current:
            return None
        return self._remember(source, layout)

    def _tokenised(self, source: str, plan: Plan, most_tokens: int | None) -> Outline | SkimrankError:
        try:
            return self._remember(source, Layout.from_plan(plan, self._model.prompter, most_tokens))
        except SkimrankError as error:
            return error

    def _outline(
        self,
        source: Source,
        name: str,
        most_tokens: int | None = None,
        is_stored: bool = False,
        limits: Limits | None = None,
    ) -> Outline:
        (outline,) = self.outlines([source], False, most_tokens, is_stored, limits)
        if isinstance(outline, SkimrankError):
            raise named(name, outline) from outline
        return outline

    def _remember(self, source: str, layout: Layout) -> Outline:
        outline = Outline(source, layout, self.windower, self._model.profile.pair_tokens)
        self._keep(outline)
        return outline

    def _keep(self, outline: Outline) -> None:
        if outline.layout.is_whole:
            self._outlines.put(outline.source, outline, outline.bytes)
