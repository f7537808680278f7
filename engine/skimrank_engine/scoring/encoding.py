"""Visual tokens for sheets: from the store, or drawn and encoded in batches that span documents."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, groupby
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..base.streams import ahead, batches
from ..documents import recent
from ..documents.plan import Sheet
from ..documents.source import Source
from ..documents.workers import WORKERS, outcomes
from ..errors import NotFiniteError, SkimrankError, named
from ..models.model import Model
from ..models.patches import Pixels, draw_patches
from ..models.segment import Segment
from ..pairs.corpus import Candidate, Corpus, Owners, owners_of
from ..runtime.scheduler import Scheduler, Stage
from ..store.entry import Entry, Priority
from ..store.tiers import Tiers

_SENT_BYTES_PER_SHEET = 1 << 20  # less than the pixels that come back


class Wanted(NamedTuple):
    """A sheet whose visual tokens are needed."""

    key: str
    candidate: Candidate
    sheet: Sheet


Outcome: TypeAlias = tuple[Wanted, Entry | SkimrankError]


class Computed(NamedTuple):
    """An entry's tensors, as the device gives them."""

    is_finite: bool
    values: Tensor
    scales: Tensor | None = None


def all_in_each(flags: Tensor, sizes: Sequence[int]) -> list[bool]:
    """For each run of these sizes."""
    each: list[bool] = np.logical_and.reduceat(flags.numpy(), np.cumsum(sizes) - sizes).tolist()
    return each


class Encoder:
    def __init__(self, model: Model, corpus: Corpus, tiers: Tiers, scheduler: Scheduler, budget: int) -> None:
        self._model = model
        self._corpus = corpus
        self._tiers = tiers
        self._scheduler = scheduler
        self.stage = Stage("encode", budget, self._launch)

    def entry_bytes(self, sheet: Sheet) -> int:
        description = self._model.description
        hidden = description.decoder.hidden
        in_int8 = self._model.numerics.visual_tokens == "int8"
        vector = hidden + 4 if in_int8 else hidden * self._model.placement.dtype.itemsize
        return self._corpus.windower.tiles(sheet).tokens * (description.tower.taps * vector + 4)

    def wanted(self, windows: Iterable[Segment], owners: Owners) -> dict[str, Wanted]:
        return {
            key: Wanted(key, owners[window.source], sheet)
            for window in windows
            for key, sheet in zip(self._keys(window), window.sheets, strict=True)
        }

    def features(self, windows: Sequence[Segment], owners: Owners, priority: Priority = "usual") -> list[list[Entry]]:
        """Each window's sheets. If one cannot be encoded, the others are stored before the error is raised."""
        keys = [self._keys(window) for window in windows]
        distinct = {key: None for own in keys for key in own}
        found = self._tiers.fetch(distinct, priority)
        if len(found) < len(distinct):
            missing = [item for key, item in self.wanted(windows, owners).items() if key not in found]
            built = list(self.build(missing, must_write=False))
            for item, outcome in built:
                if isinstance(outcome, SkimrankError):
                    raise outcome
                found[item.key] = outcome
        return [[found[key] for key in own] for own in keys]

    def build(self, wanted: Iterable[Wanted], must_write: bool, bulk: bool = False) -> Iterator[Outcome]:
        groups = batches(wanted, self._patches, self.stage.budget)
        # While some batches are drawn, one is encoded and one is written.
        at_once = 2 + (WORKERS if bulk else 1)
        for built in ahead(lambda group: self._build_batch(group, must_write, bulk), groups, at_once):
            yield from built

    def save(self, entries: Sequence[Entry], owners: Owners, must_write: bool) -> list[Entry]:
        kept = {entry.source for entry in entries if owners[entry.source].id is not None}
        held = self._tiers.put(entries, kept, must_write)
        self.forget_deleted(entries, owners)
        return held

    def forget_deleted(self, entries: Sequence[Entry], owners: Owners) -> None:
        """A document that was deleted while these were built must not come back as derived data."""
        stored = [entry.source for entry in entries if owners[entry.source].source is None]
        if deleted := set(stored) - self._corpus.store.catalogue.referenced(stored):
            self._tiers.forget(self._corpus.store.discard(deleted))

    def warm_up(self) -> None:
        self._model.identity.visual_tokens  # noqa: B018 - hashes the tower's weights
        if (spec := self._model.description.vision) is None:
            return
        for tokens in (length // spec.merge**2 for length in self._model.warm_up_lengths):
            black = np.zeros((tokens, spec.merge**2, spec.patch**2, 3), np.uint8)
            self._launch([Pixels(black, 1, tokens, np.zeros(tokens, np.float32))])()

    def _keys(self, window: Segment) -> list[str]:
        return [f"{key}-{self._model.identity.visual_tokens}" for key in window.sheet_keys]

    def _patches(self, item: Wanted) -> int:
        return self._corpus.windower.tiles(item.sheet).tokens * self._model.description.tower.merge**2

    def _build_batch(self, group: list[Wanted], must_write: bool, bulk: bool) -> list[Outcome]:
        failed: list[Outcome] = []
        drawn: dict[str, Pixels] = {}
        documents = [list(items) for _, items in groupby(group, key=lambda item: item.candidate.outline.source)]
        for items, outcome in zip(documents, self._draw(documents, bulk), strict=True):
            if isinstance(outcome, SkimrankError):
                failed += [(item, named(item.candidate.name, outcome)) for item in items]
            else:
                drawn.update(zip((item.key for item in items), outcome, strict=True))
        if not (group := [item for item in group if item.key in drawn]):
            return failed

        sheets = [drawn[item.key] for item in group]
        encoded = self._scheduler.submit(self.stage, sheets, sum(map(self._patches, group))).result()
        good = []
        entries = []
        for item, (is_finite, values, scales) in zip(group, encoded, strict=True):
            if is_finite:
                good.append(item)
                source = item.candidate.outline.source
                entries.append(Entry(item.key, source, values, scales, drawn[item.key].detail))
            else:
                failed.append((item, NotFiniteError(f"{item.candidate.name}: the vision tower's output is not finite")))
        held = self.save(entries, owners_of(item.candidate for item in good), must_write)
        return [*failed, *zip(good, held, strict=True)]

    def _draw(self, documents: list[list[Wanted]], bulk: bool) -> list[list[Pixels] | SkimrankError]:
        formats = self._model.profile.page, self._model.description.tower
        calls = [(self._source_for(items), [item.sheet for item in items], *formats) for items in documents]
        travels = [bulk and _is_worth_sending(source, sheets) for source, sheets, _, _ in calls]
        sent = iter(outcomes(draw_patches, list(compress(calls, travels)), bulk))
        return [
            next(sent) if travelled else outcomes(draw_patches, [call], False)[0]
            for call, travelled in zip(calls, travels, strict=True)
        ]

    def _source_for(self, items: list[Wanted]) -> Source:
        """A stored document that spans batches is read once for its request."""
        candidate = items[0].candidate
        outline = candidate.outline
        if candidate.source or (outline.page is None and outline.pages <= len(items)):
            return self._corpus.source_of(candidate)

        def read() -> tuple[Source, Candidate]:
            # The candidate is kept too, so that no other can take its address.
            return self._corpus.source_of(candidate), candidate

        with recent.kept(str(id(candidate)), read, lambda held: held[0].size) as (source, _):
            return source

    def _launch(self, sheets: Sequence[Pixels]) -> Callable[[], Sequence[Computed]]:
        features = self._model.tower(sheets)
        sizes = [len(sheet.patches) for sheet in sheets]
        whole = [features]
        if self._model.numerics.visual_tokens == "int8":
            scales = features.new_empty(features.shape[:2], dtype=torch.float32)
            whole = [torch.empty_like(features, dtype=torch.int8), scales]
            rows = torch.arange(features.shape[1], device=features.device)
            self._model.decoder.ops.quantize(features.transpose(0, 1).contiguous(), rows, *whole)
        # Copies, so that an entry in a cache does not keep its whole batch alive.
        parts = [[part.clone(memory_format=torch.contiguous_format) for part in t.split(sizes, 1)] for t in whole]
        downloads = list(map(self._model.placement.download, parts))
        finite = self._model.placement.download([features.isfinite().all(2).all(0)])

        def wait() -> list[Computed]:
            flags = all_in_each(finite.wait()[0], sizes)
            return list(map(Computed, flags, *(download.wait() for download in downloads)))

        return wait


def _is_worth_sending(source: Source, sheets: list[Sheet]) -> bool:
    """A long file would be copied to a worker for every batch, and a tall image decoded by every worker."""
    return source.size <= len(sheets) * _SENT_BYTES_PER_SHEET and not any(sheet.box for sheet in sheets)
