"""Each window's int8 keys and values: from the store, or computed from its visual tokens."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skimrank_kernels.sequences import Ints

from ..base.hashing import digest
from ..base.streams import ahead, batches
from ..errors import NotFiniteError
from ..models.model import Model
from ..models.prompts import Prompt
from ..pairs.corpus import Use
from ..pairs.windows import Window
from ..runtime.interface import Pair, fillers
from ..runtime.packing import pack
from ..runtime.scheduler import Scheduler, Stage
from ..store.entry import Entry
from ..store.tiers import Tiers
from .encoding import Encoder
from .readout import Setting
from .subsampling import kept_count, kept_rows


class _Item(NamedTuple):
    pair: Pair
    rows: Ints


class Prefixes:
    """For one setting and instruction."""

    def __init__(
        self,
        model: Model,
        tiers: Tiers,
        encoder: Encoder,
        scheduler: Scheduler,
        setting: Setting,
        head: Ints,
        budget: int,
    ) -> None:
        self._model, self._tiers, self._encoder, self._scheduler = model, tiers, encoder, scheduler
        self._setting, self._head = setting, head
        self._recipe = digest(
            model.decoder_fingerprint,
            encoder.recipe,
            "fp8" if model.placement.fp8 else "plain",
            head.tobytes(),
            setting.depth,
            float(setting.keep),
            setting.pattern,
        )
        self._stage = Stage("prefix", budget, self._launch)

    def key(self, use: Use) -> str:
        return f"{use.window.key}-{self._recipe}"

    def entry_bytes(self, window: Window) -> int:
        return prefix_bytes(self._model, window, self._setting)

    def fetch(self, uses: Sequence[Use]) -> list[Entry]:
        keys = [self.key(use) for use in uses]
        wanted = dict(zip(keys, uses, strict=True))
        found = self._tiers.fetch(wanted)
        if missing := [use for key, use in wanted.items() if key not in found]:
            found |= {entry.key: entry for entry in self.build(missing, must_write=False)}
        return [found[key] for key in keys]

    def build(self, uses: Sequence[Use], must_write: bool) -> Iterator[Entry]:
        def build_batch(group: list[Use]) -> list[Entry]:
            return self._encoder.save(
                list(zip((use.candidate for use in group), self.compute(group), strict=True)), must_write
            )

        for entries in ahead(build_batch, batches(uses, lambda use: len(use.window.ids), self._stage.budget), 2):
            yield from entries

    def compute(self, uses: Sequence[Use]) -> list[Entry]:
        """One batch, which is not stored."""
        prompt, setting, items = Prompt(self._head, self._head[:0], 0), self._setting, []
        for use, features in zip(uses, self._encoder.features(uses, passing=True), strict=True):
            rows, _ = kept_rows(use.window, features, self._model.prompter.image_token, setting.keep, setting.pattern)
            items.append(_Item(Pair(prompt, use.window, features), rows))
        computed = self._scheduler.submit(self._stage, items, sum(len(use.window.ids) for use in uses)).result()
        entries = []
        for use, (values, scales) in zip(uses, computed, strict=True):
            if not np.isfinite(scales.numpy()).all():
                raise NotFiniteError(f"{use.candidate.name}: the decoder's keys or values are not finite")
            entries.append(Entry(self.key(use), use.candidate.outline.source, values, scales))
        return entries

    def warm_up(self) -> None:
        for pair in fillers(self._model, self._head):
            self._launch([_Item(pair, np.arange(1))])()

    def _launch(self, items: Sequence[_Item]) -> Callable[[], Sequence[tuple[Tensor, Tensor]]]:
        decoder, placement, depth = self._model.decoder, self._model.placement, self._setting.depth
        packed = pack(self._model, self._tiers, [item.pair for item in items], depth)
        kept = np.concatenate([start + item.rows for start, item in zip(packed.starts, items, strict=True)])
        rows, size = placement.upload(torch.from_numpy(kept)), (depth, 2 * decoder.shape.kv_heads, len(kept))
        values = torch.empty(*size, decoder.shape.head_dim, dtype=torch.int8, device=placement.device)
        scales = torch.empty(size, dtype=torch.float32, device=placement.device)
        decoder.run(
            packed.batch, depth, on_keys=lambda layer, kv: decoder.ops.quantize(kv, rows, values[layer], scales[layer])
        )
        sizes = [len(item.rows) for item in items]
        waits = [
            placement.download([part.contiguous() for part in whole.split(sizes, dim=2)]) for whole in (values, scales)
        ]
        return lambda: list(zip(waits[0](), waits[1](), strict=True))


def kept_tokens(window: Window, keep: float) -> int:
    visual = len(window.cells[0])
    return len(window.ids) - visual + kept_count(visual, keep)


def prefix_bytes(model: Model, window: Window, setting: Setting) -> int:
    return int(model.description.decoder.prefix_bytes(kept_tokens(window, setting.keep), setting.depth))
