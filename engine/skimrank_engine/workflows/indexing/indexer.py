"""Encoding documents and committing them, a group at a time."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from ...base.streams import ahead, progress_bar
from ...documents.source import Document
from ...errors import SkimrankError, StoreError, named, readable_bytes
from ...pairs.corpus import Candidate, owners_of
from ...scoring.pipeline import Pipeline
from ...store.counts import IndexCounts, IndexingError
from ...store.disk import visual_tokens_fact
from ...store.store import Added, Addition
from .arrivals import Arrival, arrivals, groups
from .derivation import Derivation
from .surveying import Incoming
from .unchanged import carry_over, pixel_digests

_log = logging.getLogger("skimrank")

_ONLY_SOURCES = (
    "%s keeps no visual tokens and has no readout with prefixes, so it stores only the sources, and queries will "
    "encode them; run `skimrank calibrate`, then index again"
)
# With fewer, starting worker processes costs more than they save.
_BULK_DOCUMENTS = 128


@dataclass(frozen=True)
class Estimate:
    documents: int
    bytes: int  # that the store will grow by, from a sample of the documents
    prefix_bytes: int = 0  # of those, the prefixes'


class Indexer:
    def __init__(self, pipeline: Pipeline, instruction: str | None, exact_prefixes: bool = False) -> None:
        self._pipeline = pipeline
        self._store = pipeline.store
        self._encoder = pipeline.encoder
        self._derivation = Derivation(pipeline, instruction, exact_prefixes)

    def estimate(self, count: int, sample: Sequence[tuple[str, Document]]) -> Estimate:
        """From what `survey` found. Refuses what the disk cannot hold."""
        self._pipeline.weights.check()
        if not self._derivation.keeps_visual_tokens and not self._derivation.prefix_routes:
            _log.warning(_ONLY_SOURCES, self._store.catalogue.name)
        candidates = _candidates(arrivals(self._pipeline.corpus, sample, bulk=False))
        known = self._store.catalogue.referenced([candidate.outline.source for candidate in candidates])
        sources = sheets = prefixes = 0
        for candidate in candidates:
            if candidate.source and candidate.outline.source not in known:
                sources += candidate.source.size
            absent = self._derivation.absent_sheets([candidate])
            sheets += sum(self._encoder.entry_bytes(item.sheet) for item in absent)
            for route in self._derivation.prefix_routes:
                prefixes += sum(map(route.prefixes.entry_bytes, self._derivation.absent_prefixes(route, [candidate])))

        scale = count / max(len(sample), 1)
        derived = (sheets + prefixes) * scale
        disk = self._store.disk
        if disk and disk.quota is not None:
            derived = min(derived, max(disk.quota - sum(disk.usage()), 0))
        estimate = Estimate(count, int(sources * scale + derived), int(min(prefixes * scale, derived)))
        if disk and estimate.bytes > disk.free_bytes():
            raise StoreError(
                f"{self._store.catalogue.name}: these documents need about {readable_bytes(estimate.bytes)}, "
                f"but {disk.describe_room()}; make room, or set disk_cache_bytes to store only the most used"
            )
        return estimate

    def run(self, documents: Incoming, count: int, replace: bool = False) -> IndexCounts:
        """`replace` lets a file take an id that another document has."""
        catalogue = self._store.catalogue
        catalogue.require_writable()
        generation = catalogue.generation_now()
        if count and self._store.disk:
            self._remember()
        counts = IndexCounts()
        failures: dict[str, str] = {}
        bulk = count >= _BULK_DOCUMENTS
        planned = arrivals(self._pipeline.corpus, documents, bulk)
        with progress_bar("indexing", count, "documents", self._pipeline.settings.progress) as bar:
            # Two groups at once, so that the device has work while the next is read and the last committed.
            for done, failed in ahead(partial(self._index_group, bulk, replace, bar.update), groups(planned), 2):
                counts += done
                failures |= failed
        if catalogue.generation_now() != generation:
            raise StoreError(f"{catalogue.name} was replaced while these documents were indexed; index them again")
        if failures:
            raise IndexingError(failures, counts)
        return counts

    def _index_group(
        self, bulk: bool, replace: bool, advance: Callable[[int], object], group: list[Arrival]
    ) -> tuple[IndexCounts, dict[str, str]]:
        """The counts, and why each document that was not indexed was not."""
        carry_over(self._pipeline, self._derivation, _candidates(group))
        if self._derivation.keeps_visual_tokens:
            self._encode(group, bulk, advance)
        else:
            self._draw(group)
        added = self._commit([arrival for arrival in group if not arrival.error], replace)
        stored = _candidates(arrival for arrival in group if arrival.id not in added.refused)
        for route in self._derivation.prefix_routes:
            absent = self._derivation.absent_prefixes(route, stored)
            for _ in route.prefixes.build(absent, owners_of(stored), must_write=True):
                pass
        if not self._derivation.keeps_visual_tokens:
            advance(len(group))
        return added.counts, added.refused | {arrival.id: str(arrival.error) for arrival in group if arrival.error}

    def _encode(self, group: list[Arrival], bulk: bool, advance: Callable[[int], object]) -> None:
        """A document with a sheet that fails gets that error, and what was stored of it is removed."""
        wanted = self._derivation.absent_sheets(_candidates(group))
        errors: dict[str, SkimrankError] = {}  # by source
        shown = 0
        for done, (item, outcome) in enumerate(self._encoder.build(wanted, must_write=True, bulk=bulk)):
            if isinstance(outcome, SkimrankError):
                errors[item.candidate.outline.source] = outcome
            reached = len(group) * done // len(wanted)
            advance(reached - shown)
            shown = reached
        advance(len(group) - shown)
        self._fail(group, errors)

    def _draw(self, group: list[Arrival]) -> None:
        """With no visual tokens to keep, this still finds a damaged page before its document is stored."""
        candidates = owners_of(_candidates(group))
        new = candidates.keys() - self._store.catalogue.referenced(list(candidates))
        errors: dict[str, SkimrankError] = {}
        for key in new:
            candidate = candidates[key]
            sheets = [own for section in candidate.outline.layout.sections for own in section.sheets]
            pictures = [sheet for sheet in sheets if sheet.start is None]
            try:
                pixel_digests(self._pipeline.corpus.source_of(candidate), pictures, self._pipeline.model.profile.page)
            except SkimrankError as error:
                errors[key] = named(candidate.name, error)
        self._fail(group, errors)

    def _fail(self, group: list[Arrival], errors: dict[str, SkimrankError]) -> None:
        if errors:
            for arrival in group:
                if arrival.source and arrival.source.key in errors:
                    arrival.error = errors[arrival.source.key]
            self._pipeline.forget(self._store.discard(errors))

    def _commit(self, encoded: list[Arrival], replace: bool) -> Added:
        additions = [Addition(own.id, own.source, own.origin, own.pages) for own in encoded if own.source]
        outlines = [candidate.outline for candidate in _candidates(encoded)]
        layouts = [row for outline in outlines for row in outline.layout_rows()]
        added = self._store.add(additions, self._pipeline.model.identity.layouts, layouts, replace)
        self._pipeline.forget(added.gone)
        return added

    def _remember(self) -> None:
        """What the store is indexed with, and whether it keeps visual tokens."""
        facts = self._pipeline.weights.fact()
        if (keep := self._pipeline.settings.keep_visual_tokens) is not None:
            facts |= visual_tokens_fact(keep)
        self._store.catalogue.put_facts(facts)


def _candidates(planned: Iterable[Arrival]) -> list[Candidate]:
    return [arrival.candidate for arrival in planned if arrival.candidate and not arrival.error]
