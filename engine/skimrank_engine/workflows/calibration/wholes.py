"""The whole prefixes of calibration's windows. Every setting's own prefixes are formed from these."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from ...base.streams import batches
from ...models.prompts import Prompt
from ...pairs.corpus import Candidate
from ...pairs.windows import Window
from ...runtime.interface import Pair
from ...scoring.forming import Forming, Kept
from ...scoring.pipeline import Pipeline
from ...scoring.readout import FastSetting
from ...store.entry import Entry
from .states import Sample

# A codec fits the documents that it has seen far better than others. So each is measured with one that left it out.
FOLDS = 3


class Wholes:
    """They stay in the cache between passes if they all fit. If not, each pass builds them as deep as it needs."""

    def __init__(self, pipeline: Pipeline, samples: Sequence[Sample], instruction: str) -> None:
        self._pipeline = pipeline
        self._prefixes = lru_cache(2)(partial(pipeline.router.whole_prefixes, instruction))
        self._owners: dict[str, Candidate] = {}
        self._asked: dict[str, list[tuple[int, int]]] = defaultdict(list)  # by window: its rows, with their samples
        windows: dict[str, Window] = {}
        row = 0
        for number, sample in enumerate(samples):
            self._owners.update(sample.owners)
            for window in sample.windows:
                windows[window.key] = window
                self._asked[window.key].append((row, number))
                row += 1
        self.folds = {source: index % FOLDS for index, source in enumerate(sorted(self._owners))}
        self.windows = sorted(windows.values(), key=lambda window: self.folds[window.source])
        self._layers = pipeline.model.description.decoder.layers
        size = sum(map(self._prefixes(self._layers).read_bytes, self.windows))
        room = (pipeline.tiers.host.budget + pipeline.tiers.gpu.budget) // 2
        self._stay = pipeline.settings.prefix_cache and size <= room

    def each(self, windows: Sequence[Window], depth: int) -> Iterator[tuple[Window, Entry]]:
        """With at least `depth` layers."""
        build = self._prefixes(self._layers).fetch if self._stay else self._prefixes(depth).compute
        for batch in batches(windows, len, self._pipeline.batch_tokens):
            yield from zip(batch, build(batch, self._owners), strict=True)

    def pairs(self, prompts: Sequence[Prompt], setting: FastSetting) -> Iterator[tuple[int, Pair]]:
        """Each with its row. A window's come together, so that its prefix is built once for all its queries."""
        needs_ink = setting.keep < 1 and setting.pattern == "ink"
        for window, whole in self.each(self.windows, setting.depth):
            features = self._pipeline.encoder.features([window], self._owners)[0] if needs_ink else ()
            for row, number in self._asked[window.key]:
                yield row, Pair(prompts[number], window, features, whole)

    def narrowed(self, setting: FastSetting, formings: Sequence[Forming], pairs: Sequence[Pair]) -> list[Pair]:
        """With the setting's prefixes as attention reads them, by each fold's forming. On the device's thread."""
        by_fold: dict[int, dict[str, Pair]] = defaultdict(dict)
        for pair in pairs:
            if pair.prefix:
                by_fold[self.folds[pair.window.source]][pair.window.key] = pair
        narrow: dict[str, Entry] = {}
        for fold, own in by_fold.items():
            narrow.update(zip(own, self._formed(setting, formings[fold], list(own.values())), strict=True))
        return [Pair(pair.prompt, pair.window, (), narrow.get(pair.window.key)) for pair in pairs]

    def layers(self, wholes: Sequence[Entry], first: int, depth: int) -> Iterator[Tensor]:
        """Each as the decoder gives it, [tokens, 2 * kv_heads, head_dim]. On the device's thread."""
        moved = self._pipeline.tiers.on_device(wholes)
        return (torch.cat([whole.values[layer].transpose(0, 1) for whole in moved]) for layer in range(first, depth))

    def _formed(self, setting: FastSetting, forming: Forming, pairs: Sequence[Pair]) -> list[Entry]:
        wholes = [pair.prefix for pair in pairs if pair.prefix]
        starts = np.cumsum([0, *(whole.values.shape[2] for whole in wholes)]).tolist()
        kept = [
            Kept(pair.window, start, forming.rows(pair.window, pair.features))
            for pair, start in zip(pairs, starts, strict=False)
        ]
        parts = forming(self.layers(wholes, setting.first, setting.depth), kept).parts
        if forming.coder:
            parts = [forming.coder.decode(parts[0])]
        return [Entry("", "", *tensors) for tensors in zip(*parts, strict=True)]
