"""Adding documents to the store: read, plan, draw, encode and write, in bounded memory however many there are."""

import random
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, starmap
from typing import Any, NamedTuple, TypeAlias

from tqdm import tqdm

from ..base.streams import ahead, batches, progress_bar
from ..datasets.corpora import DocumentFiles
from ..documents.source import Document, Limits, Source, document_name, read_source
from ..documents.workers import WORKERS
from ..engine import Engine
from ..errors import IndexingError, SkimrankError, StoreError, listed, named, readable_bytes
from ..pairs.corpus import Candidate, Use
from ..scoring.encoding import Wanted
from ..store.claims import Claim, Claims, Holdings
from ..store.counts import IndexCounts
from ..store.origins import Origin
from ..store.store import Addition, check_ids

Documents: TypeAlias = Iterable[tuple[str, Document]]
Incoming: TypeAlias = Iterable[tuple[str, Document] | Claim]
Survey: TypeAlias = tuple[int, list[tuple[str, Document]]]  # the count, and a sample

_SAMPLE = 64
# A group is committed at once. It ends at this many bytes of source, or sooner if its documents are small.
_GROUP_BYTES, _GROUP_DOCUMENTS = 64 << 20, 256
# With fewer, starting worker processes costs more than they save.
_BULK_DOCUMENTS = 128


class _Loaded(NamedTuple):
    name: str
    source: Source


def _weight(item: tuple[str, _Loaded | Candidate | SkimrankError]) -> int:
    source = None if isinstance(item[1], SkimrankError) else item[1].source
    return max(source.size if source else 0, _GROUP_BYTES // _GROUP_DOCUMENTS)


@dataclass(frozen=True)
class Estimate:
    documents: int
    bytes: int  # that the store will grow by, from a sample of the documents


class Indexer:
    def __init__(self, engine: Engine, instruction: str | None) -> None:
        self._engine, self._corpus, self._encoder = engine, engine.corpus, engine.encoder
        self._origins: dict[str, Origin] = {}  # by id, of the documents that are under way
        readout = engine.readouts.find(instruction)
        stored = readout is not None and readout.setting.uses_prefix
        self._prefixes = engine.scorer.prefixes(readout.setting, readout.instruction) if readout and stored else None
        # The windows that a short query will ask for.
        self._room = engine.scorer.prompt("?", instruction, readout).room

    def estimate(self, count: int, sample: Sequence[tuple[str, Document]]) -> Estimate:
        """From what `survey` found. Refuses what the disk cannot hold."""
        candidates = [outcome for _, outcome in self._read(sample, bulk=False) if isinstance(outcome, Candidate)]
        scale, derived = count / max(len(sample), 1), 0
        for candidate in candidates:
            derived += sum(self._encoder.entry_bytes(item.sheet) for item in self._absent_sheets([candidate]))
            if self._prefixes:
                derived += sum(self._prefixes.entry_bytes(use.window) for use in self._absent_prefixes([candidate]))
        known = self._engine.store.catalogue.referenced([candidate.outline.source for candidate in candidates])
        sources = sum(self._corpus.source_of(c).size for c in candidates if c.outline.source not in known)
        if not (disk := self._engine.store.disk):
            return Estimate(count, int((sources + derived) * scale))
        room = float("inf") if disk.quota is None else max(disk.quota - sum(disk.usage()), 0)
        estimate = Estimate(count, int(sources * scale + min(derived * scale, room)))
        if estimate.bytes > disk.free_bytes():
            raise StoreError(
                f"{self._engine.store.catalogue.name}: these documents need about {readable_bytes(estimate.bytes)}, "
                f"but {disk.describe_room()}; make room, or set disk_cache_bytes to store only the most used"
            )
        return estimate

    def run(self, documents: Incoming, count: int, replace: bool = False) -> IndexCounts:
        """`replace` lets a file take an id that another document has."""
        catalogue = self._engine.store.catalogue
        catalogue.require_writable()
        generation = catalogue.generation_now()
        counts = IndexCounts()
        failures: dict[str, str] = {}
        bulk = count >= _BULK_DOCUMENTS
        groups = batches(self._read(documents, bulk), _weight, _GROUP_BYTES)
        with progress_bar("indexing", count, "documents", self._engine.settings.progress) as bar:
            # Two groups at once, so that the device has work while the next is read and the last committed.
            for done, failed in ahead(lambda group: self._index_group(group, bulk, replace, bar), groups, 2):
                counts += done
                failures |= failed
        if catalogue.generation_now() != generation:
            raise StoreError(f"{catalogue.name} was replaced while these documents were indexed; index them again")
        if failures:
            raise IndexingError(failures, counts)
        return counts

    def _read(self, documents: Incoming, bulk: bool) -> Iterator[tuple[str, Candidate | SkimrankError]]:
        def load(id_: str, document: Document, origin: Origin | None = None) -> tuple[str, _Loaded | SkimrankError]:
            if origin:
                self._origins[id_] = origin
            name = document_name(document, repr(id_))
            try:
                return id_, _Loaded(name, read_source(document, name, self._corpus.limits))
            except SkimrankError as error:
                return id_, error

        def plan(chunk: list[tuple[str, _Loaded | SkimrankError]]) -> list[tuple[str, Candidate | SkimrankError]]:
            loaded = [(id_, *outcome) for id_, outcome in chunk if isinstance(outcome, _Loaded)]
            outlines = self._corpus.outlines([source for _, _, source in loaded], bulk)
            return [(id_, outcome) for id_, outcome in chunk if isinstance(outcome, SkimrankError)] + [
                (
                    id_,
                    named(name, outline)
                    if isinstance(outline, SkimrankError)
                    else Candidate(name, outline, id_, source),
                )
                for (id_, name, source), outline in zip(loaded, outlines, strict=True)
            ]

        chunks = batches(starmap(load, documents), _weight, _GROUP_BYTES // 8)
        return chain.from_iterable(ahead(plan, chunks, WORKERS if bulk else 1))

    def _index_group(
        self, group: list[tuple[str, Candidate | SkimrankError]], bulk: bool, replace: bool, bar: "tqdm[Any]"
    ) -> tuple[IndexCounts, dict[str, str]]:
        origins = {id_: self._origins.pop(id_, None) for id_, _ in group}
        candidates = [outcome for _, outcome in group if isinstance(outcome, Candidate)]
        bad: dict[str, SkimrankError] = {}
        shown, wanted = 0, self._absent_sheets(candidates)
        for done, (item, outcome) in enumerate(self._encoder.build(wanted, must_write=True, bulk=bulk)):
            if isinstance(outcome, SkimrankError):
                bad[item.candidate.outline.source] = outcome
            bar.update(step := len(group) * done // len(wanted) - shown)
            shown += step
        good = [candidate for candidate in candidates if candidate.outline.source not in bad]
        store = self._engine.store
        additions = [Addition(str(c.id), self._corpus.source_of(c), origins[str(c.id)]) for c in good]
        layouts = [(candidate.outline.source, candidate.outline.layout.to_json()) for candidate in good]
        added = store.add(additions, self._corpus.recipe, layouts, replace)
        self._engine.forget(added.gone | (store.discard(bad) if bad else set()))
        if self._prefixes:
            good = [candidate for candidate in good if candidate.id not in added.refused]
            for _ in self._prefixes.build(self._absent_prefixes(good), must_write=True):
                pass
        bar.update(len(group) - shown)
        outcomes = ((id_, bad.get(o.outline.source) if isinstance(o, Candidate) else o) for id_, o in group)
        return added.counts, added.refused | {id_: str(error) for id_, error in outcomes if error}

    def _uses(self, candidates: Sequence[Candidate], room: int) -> list[Use]:
        cut = self._engine.model.profile.cuts
        return [Use(candidate, window) for candidate in candidates for window in candidate.outline.windows(room, cut)]

    def _absent_sheets(self, candidates: Sequence[Candidate]) -> list[Wanted]:
        wanted = {item.key: item for use in self._uses(candidates, self._room) for item in self._encoder.wanted(use)}
        absent = self._engine.tiers.absent(wanted)
        return [item for key, item in wanted.items() if key in absent]

    def _absent_prefixes(self, candidates: Sequence[Candidate]) -> list[Use]:
        assert self._prefixes
        wanted = {
            self._prefixes.key(use): use for use in self._uses(candidates, self._engine.scorer.stable_room(self._room))
        }
        absent = self._engine.tiers.absent(wanted)
        return [use for key, use in wanted.items() if key in absent]


def index_files(
    files: DocumentFiles,
    holdings: Holdings,
    limits: Limits,
    replace: bool,
    index: Callable[[Survey, Incoming], IndexCounts],
    delete: Callable[[Sequence[str]], object],
) -> IndexCounts:
    """Around `index`, on one store or on shards: refuses clashes first, and removes a table's leftover rows after."""
    with closing(Claims(files, holdings, limits, replace)) as claims:
        failures: dict[str, str] = {}
        try:
            counts = index(survey(claims.settle()), claims.settled())
        except IndexingError as error:
            counts, failures = error.counts, error.failures
        for ids in claims.leftovers():
            delete(ids)
            counts += IndexCounts(removed=len(ids))
    if failures:
        raise IndexingError(failures, counts)
    return counts


def survey(documents: Documents) -> Survey:
    """The count and an even sample. Ids go into a temporary database, since there may be more than memory holds."""
    sample: list[tuple[str, Document]] = []
    count, chance = 0, random.Random(0)
    with closing(sqlite3.connect("")) as seen:
        seen.execute("CREATE TABLE ids (id TEXT PRIMARY KEY, times INTEGER) WITHOUT ROWID")
        for count, item in enumerate(documents, 1):
            check_ids(item[:1])
            seen.execute("INSERT INTO ids VALUES (?, 1) ON CONFLICT DO UPDATE SET times = times + 1", item[:1])
            if len(sample) < _SAMPLE:
                sample.append(item)
            elif (slot := chance.randrange(count)) < _SAMPLE:
                sample[slot] = item
        if repeated := [id_ for (id_,) in seen.execute("SELECT id FROM ids WHERE times > 1")]:
            raise SkimrankError(f"duplicate id: {listed(repeated)}")
    return count, sample
