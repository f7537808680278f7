"""From a batch's keys and values to each window's prefix: whole, in int8, or as codes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skimrank_kernels.sequences import Ints

from ..models.model import Model
from ..models.segment import Segment
from ..pairs.windows import Window
from ..runtime.codec import Codec, Coder
from ..runtime.tags import tags_of
from ..settings import Form
from ..store.entry import Entry
from .readout import FastSetting
from .subsampling import kept_rows


class PrefixShape(NamedTuple):
    """What a prefix holds."""

    head: Segment  # that it follows
    lead: Segment  # the prompt's fixed words after the window, which it ends with
    setting: FastSetting  # its layers, and the visual tokens that stay
    form: Form  # as attention reads it
    codec: Codec | None = None


class Kept(NamedTuple):
    window: Window
    start: int  # its first row in the batch
    rows: Ints  # of the window and the lead


class Formed(NamedTuple):
    last: Tensor  # the last layer's kept rows
    parts: list[list[Tensor]]  # each window's values; then, in int8, each one's scales


class Forming:
    def __init__(self, model: Model, shape: PrefixShape) -> None:
        self._model = model
        self._shape = shape
        self.coder = shape.codec and Coder(shape.codec, model.placement, model.decoder.turns)

    def rows(self, window: Window, features: Sequence[Entry]) -> Ints:
        setting = self._shape.setting
        rows = np.arange(len(window) + len(self._shape.lead))
        if setting.keep == 1:
            return rows
        kept, _ = kept_rows(window, features, self._model.prompter.image_token, setting.keep, setting.pattern)
        return np.concatenate([kept, rows[len(window) :]])

    def tags(self, window: Window) -> Ints:
        return tags_of(self._shape.head, window, self._shape.lead, self._model.prompter.image_token)

    def __call__(self, layers: Iterable[Tensor], kept: Sequence[Kept]) -> Formed:
        """`layers` are the band's, each [tokens, 2 * kv_heads, head_dim]."""
        sizes = [len(own.rows) for own in kept]
        if self._shape.form == "full" and not self.coder:
            return self._full(layers, sizes)
        rows = self._upload([own.start + own.rows for own in kept])
        if not self.coder:
            return self._int8(layers, rows, sizes)
        band = [kv.index_select(0, rows) for kv in layers]
        coded = self.coder.encode(band, self._upload([self.tags(own.window)[own.rows] for own in kept]))
        return Formed(band[-1], [[part.clone() for part in coded.split(sizes)]])

    def _upload(self, arrays: Sequence[Ints]) -> Tensor:
        return self._model.placement.upload(torch.from_numpy(np.concatenate(arrays)))

    def _full(self, layers: Iterable[Tensor], sizes: list[int]) -> Formed:
        shape, placement = self._model.description.decoder, self._model.placement
        leading = self._shape.setting.band, 2 * shape.kv_heads
        own = [torch.empty(*leading, n, shape.head_dim, dtype=placement.dtype, device=placement.device) for n in sizes]
        for kv, layer in zip(layers, zip(*own, strict=True), strict=True):
            torch.split_with_sizes_copy(kv.transpose(0, 1), sizes, 1, out=layer)
        return Formed(kv, [own])

    def _int8(self, layers: Iterable[Tensor], rows: Tensor, sizes: list[int]) -> Formed:
        decoder, device = self._model.decoder, self._model.placement.device
        size = self._shape.setting.band, 2 * decoder.shape.kv_heads, len(rows)
        values = torch.empty(*size, decoder.shape.head_dim, dtype=torch.int8, device=device)
        scales = torch.empty(size, dtype=torch.float32, device=device)
        for layer, kv in enumerate(layers):
            decoder.ops.quantize(kv, rows, values[layer], scales[layer])
        parts = [[part.contiguous() for part in whole.split(sizes, dim=2)] for whole in (values, scales)]
        return Formed(kv.index_select(0, rows), parts)
