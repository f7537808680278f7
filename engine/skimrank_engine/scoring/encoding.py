"""Visual tokens for sheets: from the store, or drawn and encoded in batches that span documents."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from ..base.hashing import digest
from ..base.streams import ahead, batches
from ..documents import recent
from ..documents.plan import Sheet, draw_sheets
from ..documents.source import Source
from ..documents.workers import WORKERS, outcomes
from ..errors import NotFiniteError, SkimrankError, named
from ..models.model import Model
from ..models.patches import Pixels, cut_patches
from ..pairs.corpus import Candidate, Corpus, Use
from ..runtime.scheduler import Scheduler, Stage
from ..settings import VisualTokens
from ..store.entry import Entry
from ..store.tiers import Tiers

_SENT_BYTES_PER_SHEET = 1 << 20  # less than the pixels that come back


class Wanted(NamedTuple):
    key: str
    candidate: Candidate
    sheet: Sheet


def _is_worth_sending(source: Source, sheets: list[Sheet]) -> bool:
    """A long file would be copied to a worker for every batch, and a tall image decoded by every worker."""
    return source.size <= len(sheets) * _SENT_BYTES_PER_SHEET and not any(sheet.box for sheet in sheets)


class Encoder:
    def __init__(
        self, model: Model, corpus: Corpus, tiers: Tiers, scheduler: Scheduler, precision: VisualTokens, budget: int
    ) -> None:
        self._model, self._corpus, self._tiers, self._scheduler = model, corpus, tiers, scheduler
        self._precision = precision
        self._stage = Stage("encode", budget, self._launch)

    @cached_property
    def recipe(self) -> str:
        return digest(self._model.vision_fingerprint, self._model.placement.dtype_name, self._precision)

    def entry_bytes(self, sheet: Sheet) -> int:
        description = self._model.description
        hidden = description.decoder.hidden
        vector = hidden + 4 if self._precision == "int8" else hidden * self._model.placement.dtype.itemsize
        return self._corpus.windower.visual_tokens(sheet) * (description.vision.taps * vector + 4)

    def wanted(self, use: Use) -> list[Wanted]:
        return [Wanted(f"{key}-{self.recipe}", use.candidate, sheet) for key, sheet in use.window.sheets.items()]

    def features(self, uses: Sequence[Use], passing: bool = False) -> list[list[Entry]]:
        """Each window's sheets. If one cannot be encoded, the others are stored before the error is raised."""
        per_use = [self.wanted(use) for use in uses]
        wanted = {item.key: item for items in per_use for item in items}
        found, failure = self._tiers.fetch(wanted, passing), None
        missing = [item for key, item in wanted.items() if key not in found]
        for item, outcome in self.build(missing, must_write=False) if missing else ():
            if isinstance(outcome, Entry):
                found[item.key] = outcome
            else:
                failure = failure or outcome
        if failure:
            raise failure
        return [[found[item.key] for item in items] for items in per_use]

    def build(
        self, wanted: Iterable[Wanted], must_write: bool, bulk: bool = False
    ) -> Iterator[tuple[Wanted, Entry | SkimrankError]]:
        groups = batches(wanted, self._patches, self._stage.budget)
        # While some batches are drawn, one is encoded and one is written.
        for built in ahead(
            lambda group: self._build_batch(group, must_write, bulk), groups, 2 + (WORKERS if bulk else 1)
        ):
            yield from built

    def save(self, built: Sequence[tuple[Candidate, Entry]], must_write: bool) -> list[Entry]:
        kept = {entry.source for candidate, entry in built if candidate.id is not None}
        entries = self._tiers.put([entry for _, entry in built], kept, must_write)
        # A document that was deleted while this was built must not come back as derived data.
        stored = [entry.source for candidate, entry in built if candidate.source is None]
        if deleted := set(stored) - self._corpus.store.catalogue.referenced(stored):
            self._tiers.forget(self._corpus.store.discard(deleted))
        return entries

    def warm_up(self) -> None:
        spec = self._model.description.vision
        for tokens in (length // spec.merge**2 for length in self._model.warm_up_lengths):
            self._launch([Pixels(np.zeros((tokens, spec.merge**2, 3 * spec.patch**2), np.uint8), 1, tokens)])()

    def _patches(self, item: Wanted) -> int:
        return self._corpus.windower.visual_tokens(item.sheet) * self._model.description.vision.merge**2

    def _build_batch(
        self, group: list[Wanted], must_write: bool, bulk: bool
    ) -> list[tuple[Wanted, Entry | SkimrankError]]:
        failed: list[tuple[Wanted, Entry | SkimrankError]] = []
        drawn: list[tuple[Wanted, Pixels]] = []
        page, spec = self._model.profile.page, self._model.description.vision
        documents = [list(items) for _, items in groupby(group, key=lambda item: item.candidate.outline.source)]
        for items, images in zip(documents, self._draw(documents, bulk), strict=True):
            if isinstance(images, SkimrankError):
                failed += [(item, named(item.candidate.name, images)) for item in items]
            else:
                drawn += zip(items, (cut_patches(image, spec, page.tile) for image in images), strict=True)
        if not drawn:
            return failed
        tokens = sum(self._patches(item) for item, _ in drawn)
        encoded = self._scheduler.submit(self._stage, [pixels for _, pixels in drawn], tokens).result()
        built = []
        for (item, pixels), (finite, values, *scales) in zip(drawn, encoded, strict=True):
            if finite:
                source = item.candidate.outline.source
                built.append((item, Entry(item.key, source, values, next(iter(scales), None), pixels.detail)))
            else:
                failed.append((item, NotFiniteError(f"{item.candidate.name}: the vision tower's output is not finite")))
        entries = self.save([(item.candidate, entry) for item, entry in built], must_write)
        return [*failed, *zip((item for item, _ in built), entries, strict=True)]

    def _draw(self, documents: list[list[Wanted]], bulk: bool) -> list[list[Image] | SkimrankError]:
        page = self._model.profile.page
        calls = [(self._source_for(items), [item.sheet for item in items], page) for items in documents]
        travels = [bulk and _is_worth_sending(source, sheets) for source, sheets, _ in calls]
        sent = iter(outcomes(draw_sheets, list(compress(calls, travels)), bulk))
        return [
            next(sent) if travelled else outcomes(draw_sheets, [call], False)[0]
            for call, travelled in zip(calls, travels, strict=True)
        ]

    def _source_for(self, items: list[Wanted]) -> Source:
        """A stored document that spans batches is read once for its request."""
        candidate = items[0].candidate
        sections = candidate.outline.layout.sections
        if candidate.source or len(sections) + len(sections[0].sheets) - 1 <= len(items):
            return self._corpus.source_of(candidate)

        def read() -> tuple[Source, Candidate]:
            # The candidate is kept too, so that no other can take its address.
            return self._corpus.source_of(candidate), candidate

        with recent.kept(str(id(candidate)), read, lambda held: held[0].size) as (source, _):
            return source

    def _launch(self, sheets: Sequence[Pixels]) -> Callable[[], Sequence[Sequence[Tensor]]]:
        """For each sheet: whether it is finite, its values and, in int8, their scales."""
        features, sizes = self._model.tower(sheets), [len(sheet.patches) for sheet in sheets]
        whole = [features]
        if self._precision == "int8":
            whole = [
                torch.empty_like(features, dtype=torch.int8),
                features.new_empty(features.shape[:2], dtype=torch.float32),
            ]
            rows = torch.arange(features.shape[1], device=features.device)
            self._model.decoder.ops.quantize(features.transpose(0, 1).contiguous(), rows, *whole)
        finite = [part.all() for part in features.isfinite().split(sizes, dim=1)]
        # Copies, so that an entry in a cache does not keep its whole batch alive.
        columns = [[part.clone(memory_format=torch.contiguous_format) for part in t.split(sizes, dim=1)] for t in whole]
        waits = [self._model.placement.download(column) for column in (finite, *columns)]
        return lambda: list(zip(*(wait() for wait in waits), strict=True))
