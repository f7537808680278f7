"""Some tokens' keys and values, and what is fitted on them: the band's stand-in, and codecs."""

import random
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skimrank_kernels import TORCH
from skimrank_kernels.linear import linear
from skimrank_kernels.sequences import Ints

from ...pairs.windows import Window
from ...runtime.codec import Codec, unrotated
from ...runtime.interface import StandIn
from ...runtime.tags import kind_count, kinds_of, positions_of
from ...scoring.pipeline import Pipeline
from ...scoring.prefixes import Prefixes
from ...store.entry import Entry
from .wholes import Wholes

_MOST_TOKENS = 16_384
# A long window gives a spread of its tokens, so that more documents have a say. The stand-in is no longer either.
_MOST_TOKENS_A_WINDOW = 192
# Of 16 even levels, in standard deviations: it gives a normal variable the least squared error (Max, 1960).
_STEP = 0.335
_SPARE_COMPONENTS = 32
_ITERATIONS = 2
_TOKENS_A_SOUND_COMPONENT = 8


class _Principal(NamedTuple):
    means: Tensor
    gains: Tensor  # [channels]
    axes: Tensor  # [channels, components], largest first, each as long as its standard deviation


class Specimens:
    def __init__(self, pipeline: Pipeline, wholes: Wholes, prefixes: Prefixes, seed: int) -> None:
        """For prefixes with the head and the lead of these."""
        self._pipeline = pipeline
        self._wholes = wholes
        self._forming = prefixes.forming
        self._kind_count = kind_count(prefixes.shape.lead)
        self._seed = seed
        self._principal = lru_cache(4)(self._new_principal)
        windows = list(self._sampled())
        layers = pipeline.model.description.decoder.layers
        each = [pipeline.scheduler.call(partial(self._read, *own)) for own in wholes.each(windows, layers)]
        self._states = torch.cat([states for states, _ in each])  # [tokens, 2, layers, kv_heads, head_dim]
        self._kinds = torch.cat([kinds for _, kinds in each])
        folds = [wholes.folds[window.source] for window in windows]
        self._folds = torch.from_numpy(np.repeat(folds, [len(kinds) for _, kinds in each]))

    def __len__(self) -> int:
        return len(self._kinds)

    def stand_in(self, layers: int) -> StandIn:
        """The window of median length, with each token's keys and values replaced by the mean of its kind."""
        windows = sorted(self._wholes.windows, key=len)
        window = windows[len(windows) // 2]
        tags = torch.from_numpy(self._spread(window)[1])
        states = self._means(self._states[:, :, :layers].float(), self._kinds)[kinds_of(tags)]
        turns = self._pipeline.scheduler.call(lambda: self._turns(tags).cpu())
        TORCH.rotary(states.flatten(1, 3), turns, layers * states.shape[3])
        return StandIn(states.permute(2, 1, 3, 0, 4).flatten(1, 2).bfloat16().contiguous(), window.span)

    def codec(self, band: range, components: int, most: int, without_fold: int | None = None) -> Codec:
        """Codecs with up to `most` components share one decomposition."""
        means, gains, axes = self._principal(band, most, without_fold)
        # A code stands for an odd integer, so one unit is half a step.
        basis = axes[:, :components] * (_STEP / 2) / gains[:, None]
        scales = basis.abs().amax(1, keepdim=True).clamp_min(1e-20) / 127
        return Codec(means, (basis / scales).round().to(torch.int8).contiguous(), scales, gains)

    def _new_principal(self, band: range, components: int, without_fold: int | None) -> _Principal:
        rows = torch.nonzero(self._folds != (-1 if without_fold is None else without_fold))[:, 0]
        states = self._states[:, :, band.start : band.stop][rows].float()
        means = self._means(states, self._kinds[rows]).bfloat16()
        states -= means[self._kinds[rows]]
        # Every head counts alike, however large its keys or values are.
        sizes = states.square().mean((0, 4), keepdim=True).sqrt().clamp_min(1e-6)
        gains = (1 / sizes).expand_as(states[:1]).flatten()
        return _Principal(means, gains, _principal_axes(states.flatten(1).mul_(gains), components, self._seed))

    def _means(self, states: Tensor, kinds: Tensor) -> Tensor:
        """Of each kind. One that never came has the mean of all tokens."""
        counts = torch.bincount(kinds, minlength=self._kind_count).view(-1, 1, 1, 1, 1)
        sums = states.new_zeros(self._kind_count, *states.shape[1:]).index_add_(0, kinds, states)
        return torch.where(counts > 0, sums / counts.clamp_min(1), states.mean(0))

    def _sampled(self) -> Iterator[Window]:
        windows: Sequence[Window] = self._wholes.windows
        tokens = 0
        for window in random.Random(self._seed).sample(windows, len(windows)):
            if tokens < _MOST_TOKENS:
                tokens += min(len(window), _MOST_TOKENS_A_WINDOW)
                yield window

    def _spread(self, window: Window) -> tuple[Ints, Ints]:
        """Rows and their tags. All the lead's are among them, and the window's last."""
        tags = self._forming.tags(window)
        rows = np.arange(len(tags))
        if len(window) > _MOST_TOKENS_A_WINDOW:
            spread = np.linspace(0, len(window) - 1, _MOST_TOKENS_A_WINDOW).round().astype(np.int64)
            rows = np.concatenate([spread, rows[len(window) :]])
        return rows, tags[rows]

    def _read(self, window: Window, whole: Entry) -> tuple[Tensor, Tensor]:
        """On the device's thread."""
        model = self._pipeline.model
        rows, tags = map(torch.from_numpy, self._spread(window))
        moved = model.placement.upload(rows)
        layers = [kv.index_select(0, moved) for kv in self._wholes.layers([whole], 0, len(whole.values))]
        return unrotated(layers, self._turns(tags), model.decoder.ops).cpu(), kinds_of(tags)

    def _turns(self, tags: Tensor) -> Tensor:
        model = self._pipeline.model
        return model.decoder.turns(model.placement.upload(positions_of(tags)))


def _principal_axes(rows: Tensor, components: int, seed: int) -> Tensor:
    """By subspace iteration, [channels, components]. Where the rows span fewer, the rest are zero."""
    rank = min(components + _SPARE_COMPONENTS, *rows.shape)
    along, across = linear(rows), linear(rows.T.contiguous())
    mixes = torch.randn(rank, len(rows), generator=torch.Generator().manual_seed(seed), dtype=torch.float32)
    subspace = torch.linalg.qr(across(mixes).T).Q
    for _ in range(_ITERATIONS):
        subspace = torch.linalg.qr(across(along(subspace.T.contiguous())).T).Q
    projected = along(subspace.T.contiguous())  # [rank, tokens]
    variances, vectors = torch.linalg.eigh((projected @ projected.T).double() / len(rows))
    deviations = variances.clamp_min(0).sqrt().flip(0)
    # Late components vary more in new documents than in the sample, and would be clipped.
    deviations = deviations.clamp_min(deviations[min(len(rows) // _TOKENS_A_SOUND_COMPONENT, rank - 1)])
    axes = subspace @ (vectors.flip(1) * deviations)[:, :components].float()
    return torch.nn.functional.pad(axes, (0, components - axes.shape[1]))
