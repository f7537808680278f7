"""From ids and inline documents to candidates whose windows are known."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

from ..base.hashing import digest
from ..base.lru import Lru
from ..documents.plan import Plan, plan_document
from ..documents.source import Document, Limits, Source, document_name, read_source
from ..documents.workers import outcomes
from ..errors import SkimrankError, SourceLostError, named
from ..models.model import Model
from ..store.store import Store
from .allowance import Allowance
from .layout import Layout
from .windows import Window, Windower

_OUTLINE_CACHE_BYTES = 256 << 20
_BYTES_PER_TOKEN = 64  # in a layout and in its windows
_BYTES_PER_OUTLINE = 4096
# Few, so that a request for a thousand stored books is refused before they are all in memory.
_LAYOUTS_AT_ONCE = 8


class Outline:
    """A source's layout, with its windows kept because a query's hot path asks for them again and again."""

    def __init__(self, source: str, layout: Layout, windower: Windower) -> None:
        self.source, self.layout, self._windower = source, layout, windower
        self.length = windower.length(layout.sections)
        self.pages = sum(len(section.sheets) for section in layout.sections)
        self._longest = max(windower.length([section]) for section in layout.sections)
        self._last: tuple[tuple[int, bool], list[Window]] = (0, False), []

    def charge(self, allowance: Allowance, cut: int | None) -> None:
        """Tokens past a cut are free."""
        allowance.spend(self.pages, min(self.length, cut or self.length))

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

    def inline(
        self, documents: Sequence[Document], allowance: Allowance | None = None, cut: int | None = None
    ) -> Iterator[Candidate]:
        if isinstance(documents, str | bytes) or not isinstance(documents, Collection) or isinstance(documents, dict):
            raise SkimrankError(f"documents must be a list; got {type(documents).__name__}")
        return (
            self.read(document, document_name(document, f"document {number}"), allowance, cut)
            for number, document in enumerate(documents)
        )

    def read(
        self, document: Document, name: str, allowance: Allowance | None = None, cut: int | None = None
    ) -> Candidate:
        """Text is tokenised only as far as the allowance goes. With `cut`, no window may be asked to hold more."""
        allowance = allowance or Allowance()
        source = read_source(document, name, self.limits)
        outline = self._outline(source, name, min(allowance.tokens_left, cut or allowance.tokens_left))
        outline.charge(allowance, cut)
        return Candidate(name, outline, None, source)

    def outlines(
        self, sources: Sequence[Source], bulk: bool, most_tokens: int | None = None
    ) -> list[Outline | SkimrankError]:
        found: dict[str, Outline | SkimrankError] = {**self._known([source.key for source in sources])}
        missing = {source.key: source for source in sources if source.key not in found}
        profile = self._model.profile
        calls = [(source, profile.page, profile.text_as, self.limits) for source in missing.values()]
        for key, plan in zip(missing, outcomes(plan_document, calls, bulk), strict=True):
            found[key] = plan if isinstance(plan, SkimrankError) else self._tokenised(key, plan, most_tokens)
        return [found[source.key] for source in sources]

    def stored(self, ids: Sequence[str], allowance: Allowance | None = None, cut: int | None = None) -> list[Candidate]:
        sources = self.store.sources_of(ids)
        outlines = self._outlines.get(sources)
        planned_again = []
        candidates = []
        for position, (id_, source) in enumerate(zip(ids, sources, strict=True)):
            name = repr(id_)
            if source not in outlines:
                outlines |= self._known(sources[position : position + _LAYOUTS_AT_ONCE])
            if source not in outlines:  # indexed under other settings, or with other fonts installed
                outlines[source] = self._outline(self.stored_source(source, name), name)
                planned_again.append(source)
            if allowance:
                outlines[source].charge(allowance, cut)
            candidates.append(Candidate(name, outlines[source], id_))
        if planned_again:
            layouts = [(source, outlines[source].layout.to_json()) for source in planned_again]
            self.store.catalogue.cache_layouts(self.recipe, layouts)
        return candidates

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

    def _tokenised(self, source: str, plan: Plan, most_tokens: int | None) -> Outline | SkimrankError:
        try:
            return self._remember(source, Layout.from_plan(plan, self._model.prompter, most_tokens))
        except SkimrankError as error:
            return error

    def _outline(self, source: Source, name: str, most_tokens: int | None = None) -> Outline:
        (outline,) = self.outlines([source], bulk=False, most_tokens=most_tokens)
        if isinstance(outline, SkimrankError):
            raise named(name, outline) from outline
        return outline

    def _remember(self, source: str, layout: Layout) -> Outline:
        outline = Outline(source, layout, self.windower)
        if layout.is_whole:
            self._outlines.put(source, outline, _BYTES_PER_OUTLINE + outline.length * _BYTES_PER_TOKEN)
        return outline
