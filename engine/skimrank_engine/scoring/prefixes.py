"""Each window's keys and values: from a tier, or computed from its visual tokens."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple, cast

import numpy as np
from torch import Tensor

from skimrank_kernels.sequences import Ints

from ..base.devices import Download
from ..base.streams import ahead, batches
from ..errors import NotFiniteError
from ..models.model import Model
from ..models.prompts import Prompt
from ..models.segment import Segment
from ..pairs.corpus import Owners
from ..pairs.windows import NO_DOCUMENT, Window
from ..runtime.codec import coded_token_bytes
from ..runtime.interface import Pair, fillers
from ..runtime.packing import pack, run_head
from ..runtime.scheduler import Scheduler, Stage
from ..store.entry import Entry, Priority
from ..store.tiers import Tiers
from .encoding import Computed, Encoder, all_in_each
from .forming import Forming, Kept, PrefixShape
from .subsampling import kept_tokens


class _Item(NamedTuple):
    pair: Pair
    rows: Ints  # of its window and lead, that the prefix keeps


class Prefixes:
    """Of one shape. Compressed ones are always stored. Full ones are large, so a query keeps them in memory alone."""

    def __init__(
        self, model: Model, tiers: Tiers, encoder: Encoder, scheduler: Scheduler, budget: int, shape: PrefixShape
    ) -> None:
        self._model = model
        self._tiers = tiers
        self._encoder = encoder
        self._scheduler = scheduler
        self.shape = shape
        self.forming = Forming(model, shape)
        self._prompt = Prompt(shape.head, shape.lead, 0)
        self._is_compressed = shape.form == "int8" or shape.codec is not None
        self._priority: Priority = "usual" if self._is_compressed else "spare"
        itemsize = model.placement.dtype.itemsize if shape.form == "full" else None
        # As attention reads it.
        self.token_bytes = shape.setting.band * model.description.decoder.prefix_token_bytes(itemsize)
        self._head_states: dict[Segment, Tensor] = {}
        self._to_host = Stage("prefix", budget, partial(self._launch, True))
        self._on_device = Stage("prefix", budget, partial(self._launch, False))

    def key(self, window: Window) -> str:
        return f"{window.key}-{self._recipe}"

    def tokens(self, window: Window) -> int:
        return kept_tokens(window, self.shape.setting.keep) + len(self.shape.lead)

    def read_bytes(self, window: Window) -> int:
        return self.tokens(window) * self.token_bytes

    def entry_bytes(self, window: Window) -> int:
        """As it is stored."""
        components = self.shape.setting.components
        return self.tokens(window) * (coded_token_bytes(components) if components else self.token_bytes)

    def find(self, windows: Sequence[Window]) -> list[Entry | None]:
        recipe = self._recipe
        keys = [f"{window.key}-{recipe}" for window in windows]
        return list(map(self._tiers.fetch(dict.fromkeys(keys), self._priority).get, keys))

    def fetch(self, windows: Sequence[Window], owners: Owners) -> list[Entry]:
        found = self.find(windows)
        if all(found):
            return cast(list[Entry], found)
        missing = [window for window, entry in zip(windows, found, strict=True) if entry is None]
        built = iter(list(self.build(missing, owners, must_write=False)))
        return [entry or next(built) for entry in found]

    def build(self, windows: Sequence[Window], owners: Owners, must_write: bool) -> Iterator[Entry]:
        def build_batch(group: list[Window]) -> list[Entry]:
            if must_write or self._is_compressed:
                return self._encoder.save(self.compute(group, owners), owners, must_write)
            entries = self.compute(group, owners, to_host=False)
            self._tiers.cache(entries)
            self._encoder.forget_deleted(entries, owners)
            return entries

        lead = len(self.shape.lead)
        for entries in ahead(build_batch, batches(windows, lambda window: len(window) + lead, self._to_host.budget), 2):
            yield from entries

    def compute(self, windows: Sequence[Window], owners: Owners, to_host: bool = True) -> list[Entry]:
        """One batch, which is not stored."""
        # A stored prefix replaces its visual tokens. A spare one may be evicted soon, and be built from them again.
        priority: Priority = "passing" if to_host else "usual"
        features = self._encoder.features(windows, owners, priority)
        items = [
            _Item(Pair(self._prompt, window, own), self.forming.rows(window, own))
            for window, own in zip(windows, features, strict=True)
        ]
        tokens = sum(len(window) + len(self.shape.lead) for window in windows)
        built = self._scheduler.submit(self._to_host if to_host else self._on_device, items, tokens).result()
        entries = []
        for window, (is_finite, values, scales) in zip(windows, built, strict=True):
            if not is_finite:
                name = owners[window.source].name
                raise NotFiniteError(f"{name}: the decoder's keys or values are not finite; try a wider dtype")
            entries.append(Entry(self.key(window), window.source, values, scales, priority=self._priority))
        return entries

    def warm_up(self) -> None:
        self._recipe  # noqa: B018 - hashes the weights
        for pair in fillers(self._model, self.shape.head):
            text = pair.prompt.tail
            window = replace(NO_DOCUMENT, ids=text.ids, positions=text.positions, span=text.span)
            self._launch(True, [_Item(Pair(self._prompt, window), np.arange(len(window) + len(self.shape.lead)))])()

    @cached_property
    def _recipe(self) -> str:
        head, lead, setting, form, codec = self.shape
        lean = [setting.first, codec and codec.key] if setting.first or codec else []
        return self._model.identity.prefixes(
            head.key, lead.key, setting.depth, float(setting.keep), setting.pattern, form, *lean
        )

    def _launch(self, to_host: bool, items: Sequence[_Item]) -> Callable[[], Sequence[Computed]]:
        model, head, depth = self._model, self.shape.head, self.shape.setting.depth
        if not self._head_states:
            self._head_states[head] = run_head(model, self._tiers, head, depth)
        packed = pack(model, self._tiers, [item.pair for item in items], depth, head_states=self._head_states)
        kept = [Kept(item.pair.window, start, item.rows) for start, item in zip(packed.starts, items, strict=True)]
        sizes = [len(item.rows) for item in items]
        layers = islice(model.decoder.keys(packed.batch, depth), self.shape.setting.first, None)
        last, parts = self.forming(layers, kept)
        downloads = [model.placement.download(own) if to_host else Download(own, None) for own in parts]
        # What is not finite in one layer reaches the last through the residual stream.
        finite = model.placement.download([last.isfinite().flatten(1).all(1)])

        def wait() -> list[Computed]:
            flags = all_in_each(finite.wait()[0], sizes)
            return list(map(Computed, flags, *(download.wait() for download in downloads)))

        return wait
