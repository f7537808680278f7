"""From ids and inline documents to candidates whose windows are known."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import TypeAlias

from ..base.lru import Lru
from ..documents.plan import Plan, plan_document
from ..documents.source import Document, Limits, Source, document_name, read_source
from ..documents.workers import outcomes
from ..errors import SkimrankError, SourceLostError, named
from ..models.model import Model
from ..store.store import Store
from .allowance import Allowance
from .layout import Layout
from .outline import Outline
from .windows import Windower


@dataclass(slots=True)
class Candidate:
    outline: Outline
    id: str | None = None
    source: Source | None = None  # None where it is in the store
    given_name: str | None = None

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
        return Candidate(outline, None, source, name)

    def outlines(
        self, sources: Sequence[Source], bulk: bool, most_tokens: int | None = None, is_stored: bool = False
    ) -> list[Outline | SkimrankError]:
        found: dict[str, Outline | SkimrankError] = {**self._known([source.key for source in sources])}
        missing = {source.key: source for source in sources if source.key not in found}
        profile = self._model.profile
        calls = [(source, profile.page, profile.text_as, self.limits, is_stored) for source in missing.values()]
        for key, plan in zip(missing, outcomes(plan_document, calls, bulk), strict=True):
            found[key] = plan if isinstance(plan, SkimrankError) else self._tokenised(key, plan, most_tokens)
        return [found[source.key] for source in sources]

    def stored(self, ids: Sequence[str], allowance: Allowance | None = None, cut: int | None = None) -> list[Candidate]:
        sources = self.store.sources_of(ids)
        outlines = self._outlines.get(sources)
        if len(outlines) < len(sources):
            self._add_stored(outlines, sources, ids, copy(allowance), cut)
        candidates = [Candidate(outlines[source], id_) for id_, source in zip(ids, sources, strict=True)]
        if allowance:
            for candidate in candidates:
                candidate.outline.charge(allowance, cut)
        return candidates

    def source_of(self, candidate: Candidate) -> Source:
        return candidate.source or self.stored_source(candidate.outline.source, candidate.name)

    def stored_source(self, key: str, name: str) -> Source:
        if (source := self.store.catalogue.source(key)) is None:
            raise SourceLostError(f"{name}: its stored copy is damaged; index it again")
        return source

    def forget(self, sources: Collection[str]) -> None:
        self._outlines.discard(sources)

    def _add_stored(
        self,
        outlines: dict[str, Outline],
        sources: Sequence[str],
        ids: Sequence[str],
        allowance: Allowance | None,
        cut: int | None,
    ) -> None:
        """Those that are not in memory. They are unpacked in turn, so the allowance ends a huge request early."""
        missing = {source: id_ for source, id_ in zip(sources, ids, strict=True) if source not in outlines}
        planned_again = []
        for source, data in self.store.catalogue.layouts(list(missing), self._model.identity.layouts):
            if not (outline := self._from_stored(source, data)):  # indexed under other settings, or with other fonts
                name = repr(missing[source])
                outline = self._outline(self.stored_source(source, name), name, is_stored=True)
                planned_again.append((source, outline.layout.to_json()))
            outlines[source] = outline
            if allowance:
                outline.charge(allowance, cut)
        if planned_again:
            self.store.catalogue.cache_layouts(self._model.identity.layouts, planned_again)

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

    def _outline(self, source: Source, name: str, most_tokens: int | None = None, is_stored: bool = False) -> Outline:
        (outline,) = self.outlines([source], bulk=False, most_tokens=most_tokens, is_stored=is_stored)
        if isinstance(outline, SkimrankError):
            raise named(name, outline) from outline
        return outline

    def _remember(self, source: str, layout: Layout) -> Outline:
        outline = Outline(source, layout, self.windower)
        if layout.is_whole:
            self._outlines.put(source, outline, outline.bytes)
        return outline
