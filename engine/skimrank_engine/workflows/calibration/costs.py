"""What a setting costs on the samples, in FLOPs and in bytes."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...runtime.codec import coded_token_bytes
from ...scoring.pipeline import Pipeline
from ...scoring.readout import FastSetting
from ...scoring.subsampling import kept_tokens
from ...settings import Order, Tail
from .states import Sample

# What an H100 does while a byte crosses its bus. A CPU waits less for its disk, but the bytes must also be kept.
_FLOPS_A_BYTE = 14_000
# Of whole layers on a CPU. The codec's product is bare, and gains all that int8 can.
_INT8_GAIN = 1.5
_BARE_INT8_GAIN = 2


class Cost(NamedTuple):
    """As in a `Trial`."""

    cost: float
    bytes: int
    price: float


class _Lengths(NamedTuple):
    """Each is an array [rows], which a shape's formulas take as they do a number."""

    head: Any
    lead: Any
    tail: Any  # without the lead


class Costs:
    def __init__(self, pipeline: Pipeline, samples: Sequence[Sample], instruction: str) -> None:
        self._pipeline = pipeline
        self._samples = samples
        self._instruction = instruction
        self._shape = shape = pipeline.model.description.decoder
        self._lengths = cache(self._new_lengths)
        self._kept = cache(lambda keep: np.array([kept_tokens(window, keep) for window in windows]))
        windows = [window for sample in samples for window in sample.windows]
        sizes = [len(sample.windows) for sample in samples]
        self._list_sizes = np.repeat(sizes, sizes)
        documents = sum(len(sample.candidates) for sample in samples)
        # What each row adds to the mean document: it stands for the windows that were not sampled too.
        self._shares = np.concatenate(list(map(self._stands_for, samples))) / documents
        self._visual_bytes = np.array([sum(map(pipeline.encoder.entry_bytes, window.sheets)) for window in windows])
        head, _, tail = self._lengths(pipeline.model.profile.order, "whole")
        self._exact = np.sum(shape.executed_flops(self._kept(1.0) + tail, head, shape.layers, read=1))

    def __call__(self, setting: FastSetting) -> Cost:
        shape = self._shape
        head, lead, tail = self._lengths(setting.order, setting.tail)
        stored = self._kept(setting.keep) + lead
        decoding = 0.0
        if setting.uses_prefix:
            # The layers under the band are shared by a list.
            flops = shape.layer_flops(tail, head + stored) * (setting.band + setting.first / self._list_sizes)
            sizes = stored * setting.band * shape.prefix_token_bytes()
            if setting.components:
                sizes = stored * coded_token_bytes(setting.components)
                decoding = 2 * setting.components * shape.prefix_channels(setting.band) * stored.sum()
        else:
            flops = shape.layer_flops(stored + tail, head) * setting.depth
            sizes = self._visual_bytes
        work = flops.sum() / (_INT8_GAIN if setting.int8 else 1) + decoding / _BARE_INT8_GAIN
        price = (work + _FLOPS_A_BYTE * sizes.sum()) / self._exact
        return Cost(float(flops.sum() / self._exact), round(sizes @ self._shares), float(price))

    def _new_lengths(self, order: Order, tail: Tail) -> _Lengths:
        route = self._pipeline.router.trial(FastSetting(order, 1, 1.0, tail=tail), self._instruction)
        prompts = [route.prompt(sample.query) for sample in self._samples]
        lengths = [(len(prompt.head), prompt.lead, len(prompt.tail) - prompt.lead) for prompt in prompts]
        return _Lengths(*np.repeat(lengths, [len(sample.windows) for sample in self._samples], axis=0).T)

    def _stands_for(self, sample: Sample) -> np.ndarray:
        if self._pipeline.model.profile.cuts:
            return np.ones(len(sample.windows))
        sampled = np.add.reduceat(list(map(len, sample.windows)), sample.starts)
        lengths = np.maximum([own.outline.length for own in sample.candidates], sampled)
        return np.repeat(lengths / sampled, sample.counts)
