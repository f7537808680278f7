"""From ids and inline documents to candidates whose windows are known."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

from .documents.plan import plan_document
from .documents.source import Document, Limits, Source, document_name, read_source
from .documents.workers import outcomes
from .errors import SkimrankError, SourceLostError, named
from .hashing import digest
from .layout import Layout
from .models.model import Model
from .store.lru import Lru
from .store.store import Store
from .windows import Window, Windower

_OUTLINE_CACHE_BYTES = 256 << 20
_BYTES_PER_TOKEN, _BYTES_PER_OUTLINE = 200, 4096


class Outline:
    """A source's layout, with its windows kept because a query's hot path asks for them again and again."""

    def __init__(self, source: str, layout: Layout, windower: Windower) -> None:
        self.source, self.layout, self._windower = source, layout, windower
        self.length = windower.length(layout.sections)
        self._longest = max(windower.length([section]) for section in layout.sections)
        self._last: tuple[tuple[int, bool], list[Window]] = (0, False), []

    def windows(self, room: int, cut: bool) -> list[Window]:
        room = min(room, self.length if cut else self._longest)
        asked, windows = self._last
        if asked != (room, cut):
            windower, source = self._windower, self.source
            windows = (
                [windower.cut(source, self.layout.sections, room)] if cut else windower.split(source, self.layout, room)
            )
            self._last = (room, cut), windows
        return windows


@dataclass(slots=True)
class Candidate:
    name: str  # for error messages
    outline: Outline
    id: str | None = None
    source: Source | None = None  # None where it is in the store


class Use(NamedTuple):
    candidate: Candidate
    window: Window


class Corpus:
    def __init__(self, model: Model, store: Store, limits: Limits, cache_bytes: int) -> None:
        self._model, self.store, self.limits = model, store, limits
        profile, style = model.profile, model.prompter.style
        self.windower = Windower(profile, model.prompter)
        borders = style.before_text, style.after_text, style.empty
        page = {name: value and float(value) for name, value in asdict(profile.page).items()}
        self.recipe = digest(page, profile.text_as, model.prompter.fingerprint, borders)
        self.cache_bytes = min(cache_bytes, _OUTLINE_CACHE_BYTES)
        self._outlines: Lru[Outline] = Lru(self.cache_bytes)

    def inline(self, documents: Sequence[Document]) -> Iterator[Candidate]:
        if isinstance(documents, str | bytes) or not isinstance(documents, Collection) or isinstance(documents, dict):
            raise SkimrankError(f"documents must be a list; got {type(documents).__name__}")
        return (self.read(document, document_name(document, f"document {n}")) for n, document in enumerate(documents))

    def read(self, document: Document, name: str) -> Candidate:
        source = read_source(document, name, self.limits)
        return Candidate(name, self._outline(source, name), None, source)

    def outlines(self, sources: Sequence[Source], bulk: bool) -> list[Outline | SkimrankError]:
        found: dict[str, Outline | SkimrankError] = {**self._known([source.key for source in sources])}
        missing = {source.key: source for source in sources if source.key not in found}
        profile, prompter = self._model.profile, self._model.prompter
        calls = [(source, profile.page, profile.text_as, self.limits) for source in missing.values()]
        for key, plan in zip(missing, outcomes(plan_document, calls, bulk), strict=True):
            found[key] = (
                plan if isinstance(plan, SkimrankError) else self._remember(key, Layout.from_plan(plan, prompter))
            )
        return [found[source.key] for source in sources]

    def stored(self, ids: Sequence[str]) -> list[Candidate]:
        sources = self.store.sources_of(ids)
        outlines = self._known(sources)
        # Indexed under other settings, or with other fonts installed.
        unplanned = {source: id_ for source, id_ in zip(sources, ids, strict=True) if source not in outlines}
        for source, id_ in unplanned.items():
            outlines[source] = self._outline(self.stored_source(source, repr(id_)), repr(id_))
        if unplanned:
            with self.store.catalogue.transaction() as connection:
                layouts = [(source, outlines[source].layout.to_json()) for source in unplanned]
                self.store.catalogue.put_layouts(connection, self.recipe, layouts)
        return [Candidate(repr(id_), outlines[source], id_) for id_, source in zip(ids, sources, strict=True)]

    def source_of(self, candidate: Candidate) -> Source:
        return candidate.source or self.stored_source(candidate.outline.source, candidate.name)

    def stored_source(self, key: str, name: str) -> Source:
        if (source := self.store.catalogue.source(key)) is None:
            raise SourceLostError(f"{name}: its stored copy is damaged; index it again")
        return source

    def forget(self, sources: Collection[str]) -> None:
        self._outlines.drop(lambda outline: outline.source in sources)

    def _known(self, sources: Sequence[str]) -> dict[str, Outline]:
        outlines = self._outlines.get(sources)
        missing = [source for source in sources if source not in outlines]
        for source, data in self.store.catalogue.layouts(missing, self.recipe).items():
            if (layout := Layout.from_json(data)).is_current:
                outlines[source] = self._remember(source, layout)
        return outlines

    def _outline(self, source: Source, name: str) -> Outline:
        (outline,) = self.outlines([source], bulk=False)
        if isinstance(outline, SkimrankError):
            raise named(name, outline) from outline
        return outline

    def _remember(self, source: str, layout: Layout) -> Outline:
        outline = Outline(source, layout, self.windower)
        self._outlines.put(source, outline, _BYTES_PER_OUTLINE + outline.length * _BYTES_PER_TOKEN)
        return outline
