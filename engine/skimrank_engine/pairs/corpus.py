"""From ids and inline documents to candidates whose windows are known."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from ..base.page_ids import Id, no_such_page, pick_ids
from ..documents.picks import Inline, read_picks
from ..documents.source import Document, Limits, Source, read_source
from ..errors import SkimrankError, UnknownIdError, blame
from ..models.model import Model
from ..store.reading import stored_source
from ..store.store import Store, check_ids
from .allowance import Allowance
from .outline import Outline
from .outlines import Outlines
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
        self._outlines = Outlines(model, store, self.windower, cache_bytes)

    def inline(self, documents: Sequence[Inline], selection: Selection | None = None) -> Iterator[Candidate]:
        if isinstance(documents, str | bytes) or not isinstance(documents, Collection) or isinstance(documents, dict):
            raise SkimrankError(f"documents must be a list; got {type(documents).__name__}")
        return self._inline(documents, selection or Selection())

    def read(self, document: Document, name: str, allowance: Allowance | None = None) -> Candidate:
        source = read_source(document, name, self.limits)
        (candidate,) = self._read(source, name, None, Selection(allowance))
        return candidate

    def outlines(self, sources: Sequence[Source], bulk: bool) -> list[Outline | SkimrankError]:
        return self._outlines.of_sources(sources, self.limits, bulk, None, is_stored=False)

    def stored(self, ids: Sequence[Id], selection: Selection | None = None) -> list[Candidate]:
        selection = selection or Selection()
        names, pages = pick_ids(ids, self.known_ids)
        if selection.skip_unknown:
            known = self.known_ids(names)
            indices: Sequence[int] = [index for index, name in enumerate(names) if name in known]
            names = [names[index] for index in indices]
            pages = [pages[index] for index in indices]
            sources = [known[name] for name in names]
        else:
            indices = range(len(names))
            sources = self.store.sources_of(names)
        outlines = self._outlines.stored(sources, pages, names, self.limits)
        candidates = []
        for index, name, page, outline in zip(indices, names, pages, outlines, strict=True):
            chosen = self._chosen(outline, page, selection)
            if not chosen and not selection.skip_unknown:
                raise UnknownIdError(_lacks(repr(name), page, outline))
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
        self._outlines.forget(sources)

    def _inline(self, documents: Sequence[Inline], selection: Selection) -> Iterator[Candidate]:
        for index, (source, page) in enumerate(read_picks(documents, self.limits)):
            for candidate in self._read(source, source.name or f"document {index}", page, selection):
                candidate.index = index
                yield candidate

    def _read(self, source: Source, name: str, page: int | None, selection: Selection) -> list[Candidate]:
        limits = self.limits
        if page is not None:  # the file's other pages are only measured
            limits = replace(limits, pages=max(limits.pages, Limits.pages))
        outline = self._outlines.of_source(source, name, limits, selection.most_tokens)
        with blame(name, SkimrankError):  # an outline that was at hand has not been checked
            limits.check("pages", outline.pages)
        if not (chosen := self._chosen(outline, page, selection)):
            raise SkimrankError(_lacks(name, page, outline))
        return [Candidate(own, None, source, name) for own in chosen]

    def _chosen(self, outline: Outline, page: int | None, selection: Selection) -> list[Outline]:
        size = outline.bytes
        chosen = selection.take(outline, page)
        if outline.bytes != size:
            self._outlines.keep(outline)
        return chosen


def _lacks(name: str, page: int | None, outline: Outline) -> str:
    """A warning may say why: a text-only model leaves out the pages that have no text."""
    return "; ".join([no_such_page(name, page, outline.last_page), *outline.layout.warnings])
