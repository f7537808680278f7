"""Pairs, end to end with no padding. Each distinct head goes in once, or not at all if its states are known."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skimrank_kernels.sequences import Ints, Prefix, Sequences, choose_tiling, ragged_range, tile_table

from ..base.devices import Placement
from ..models.decoder import Batch
from ..models.model import Model
from ..models.segment import Segment
from ..settings import Form
from ..store.entry import Entry
from ..store.tiers import Tiers
from .interface import Pair, filler

Load = Callable[[Sequence[Entry]], Sequence[Entry]]

_NONE = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Packed:
    batch: Batch
    starts: Ints  # each pair's first row
    fresh_heads: dict[Segment, Tensor]  # their keys and values, once the batch has run


class Visuals(NamedTuple):
    """The visual tokens of one segment."""

    entries: Sequence[Entry]  # its sheets'
    picks: Ints | None = None  # None is all

    @property
    def offered(self) -> int:
        return sum(entry.values.shape[1] for entry in self.entries)

    @property
    def rows(self) -> Ints:
        return np.arange(self.offered) if self.picks is None else self.picks


class _Heads:
    """Where each head lies among the shared rows: first those that the batch computes, then those that are known."""

    def __init__(self, heads: Sequence[Segment], states: Mapping[Segment, Tensor]) -> None:
        known = {head.key: states[head] for head in heads if head in states}
        fresh = {head.key: head for head in heads if head.key not in known}
        lengths = [*map(len, fresh.values()), *(own.shape[1] for own in known.values())]
        self.starts = dict(zip([*fresh, *known], accumulate(lengths, initial=0), strict=False))
        self.fresh = [head for head in fresh.values() if len(head)]  # a template may start with the document
        self.fresh_tokens = sum(map(len, self.fresh))
        self._known = list(known.values())

    def shared(self, model: Model, depth: int) -> Tensor:
        """[depth, rows, 2 * kv_heads, head_dim]"""
        parts = self._known
        if self.fresh or not parts:
            shape, placement = model.description.decoder, model.placement
            size = depth, self.fresh_tokens, 2 * shape.kv_heads, shape.head_dim
            parts = [torch.empty(size, dtype=placement.dtype, device=placement.device), *parts]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


def pack(
    model: Model,
    tiers: Tiers,
    pairs: Sequence[Pair],
    depth: int,
    *,
    head_states: Mapping[Segment, Tensor] | None = None,
    pooled: bool = False,
    prefixes: Form | None = None,
    load: Load | None = None,
) -> Packed:
    """With `pooled` every tail token is read out, not only the last. With `prefixes`, only the tails run.

    `load` brings prefixes to the device as attention reads them, if a copy is not enough.
    """
    placement, shape = model.placement, model.description.decoder
    runs = [(prompt, [pair.window for pair in run]) for prompt, run in groupby(pairs, attrgetter("prompt"))]
    prompts = [prompt for prompt, _ in runs]
    heads = _Heads([prompt.head for prompt in prompts], head_states or {})

    # What runs, in order: each piece's ids and positions, and the length and first position of each segment.
    own_ids = [head.ids for head in heads.fresh]
    own_positions = [head.positions for head in heads.fresh]
    segment_lengths = list(map(len, own_ids))
    offsets = [0] * len(own_ids)
    for prompt, windows in runs:
        start = prompt.head.span
        if prefixes:
            tail = prompt.tail.after(prompt.lead)
            own_ids.append(np.tile(tail.ids, len(windows)))
            own_positions.append(np.tile(tail.positions, len(windows)))
            segment_lengths += [len(tail)] * len(windows)
            offsets += [start + window.span for window in windows]
            continue
        for window in windows:
            own_ids += window.ids, prompt.tail.ids
            own_positions += window.positions, prompt.tail.positions
            segment_lengths += len(window), len(prompt.tail)
            offsets += start, start + window.span
    lengths = np.array(segment_lengths)
    ids = np.concatenate(own_ids)
    positions = np.concatenate(own_positions, axis=1) + np.repeat(offsets, lengths)

    # A sequence is a fresh head, or a pair's window and tail. Its columns are the first four of a tile.
    fresh = len(heads.fresh)
    pair_segments = lengths[fresh:].reshape(len(pairs), -1)
    sequences = np.zeros((fresh + len(pairs), 4), np.int64)
    starts, own_lengths = sequences.T[:2]
    own_lengths[:fresh] = lengths[:fresh]
    own_lengths[fresh:] = pair_segments.sum(axis=1)
    ends = own_lengths.cumsum()
    starts[:] = ends - own_lengths
    head_spans = [(heads.starts[prompt.head.key], len(prompt.head)) for prompt in prompts]
    sequences[fresh:, 2:] = np.repeat(head_spans, [len(windows) for _, windows in runs], axis=0)
    stored = [None] * fresh + _prefixes(load or tiers.on_device, pairs) if prefixes else None
    tiling = choose_tiling(sequences, placement.device, placement.dtype, bool(prefixes))
    tiles = tile_table(sequences, stored, tiling.rows // (shape.heads // shape.kv_heads))

    read_counts = pair_segments[:, -1] if pooled else np.ones(len(pairs), np.int64)
    reads_all = read_counts.sum() == len(ids)
    read_rows = _NONE if reads_all else (ends[fresh:] - read_counts).repeat(read_counts) + ragged_range(read_counts)
    read_spans = np.column_stack([read_counts.cumsum() - read_counts, read_counts])
    sees = not prefixes or any(prompt.features for prompt in prompts)
    visual_rows = np.flatnonzero(ids == model.prompter.image_token) if sees else _NONE

    moved = iter(upload(placement, ids, positions, tiles, visual_rows, read_spans, read_rows))
    batch = Batch(
        ids=next(moved),
        positions=next(moved),
        sequences=Sequences(sequences, stored, tiling, next(moved), prefixes != "full"),
        visual_rows=next(moved),
        spans=next(moved),
        read_rows=None if reads_all else next(moved),
        shared=heads.shared(model, depth),
        fresh=heads.fresh_tokens,
        features=gather_features(placement, tiers, _visuals(heads.fresh, pairs)) if len(visual_rows) else None,
    )
    fresh_heads = {
        prompt.head: batch.shared[:, first : first + len(prompt.head)]
        for prompt in prompts
        if (first := heads.starts[prompt.head.key]) < heads.fresh_tokens
    }
    return Packed(batch, starts[fresh:], fresh_heads)


def run_head(model: Model, tiers: Tiers, head: Segment, depth: int) -> Tensor:
    """Its keys and values. In a batch of its own, they are the same whichever request comes first."""
    packed = pack(model, tiers, [filler(model, head, 1)], depth)
    model.decoder.run(packed.batch, depth)
    return packed.batch.shared


def upload(placement: Placement, *arrays: Ints) -> list[Tensor]:
    """In one copy. Each array starts on 16 bytes, or Triton would compile a second kernel for the unaligned case."""
    offsets = list(accumulate((array.size + array.size % 2 for array in arrays), initial=0))
    flat = np.empty(offsets[-1], np.int64)
    for offset, array in zip(offsets, arrays, strict=False):
        flat[offset : offset + array.size] = array.ravel()
    moved = placement.upload(torch.from_numpy(flat))
    return [
        moved.as_strided(array.shape, (*array.shape[1:], 1), offset)
        for offset, array in zip(offsets, arrays, strict=False)
    ]


def _prefixes(load: Load, pairs: Sequence[Pair]) -> list[Prefix | None]:
    entries = iter(load([pair.prefix for pair in pairs if pair.prefix]))
    return [next(entries).prefix if pair.prefix else None for pair in pairs]


def _visuals(fresh_heads: Sequence[Segment], pairs: Sequence[Pair]) -> list[Visuals]:
    """In the order of their rows. A pair that brings a prefix has no features of its own."""
    of_heads = {pair.prompt.head.key: pair.prompt.features for pair in pairs}
    visuals = [Visuals(of_heads[head.key]) for head in fresh_heads if head.sheets]
    for pair in pairs:
        if pair.features:
            visuals.append(Visuals(pair.features, pair.window.picks))
        if pair.prompt.tail.sheets:
            visuals.append(Visuals(pair.prompt.features))
    return visuals


def gather_features(placement: Placement, tiers: Tiers, visuals: Sequence[Visuals]) -> Tensor:
    entries = tiers.on_device([entry for own in visuals for entry in own.entries])
    features = torch.cat([entry.values for entry in entries], dim=1)
    if scales := [entry.scales for entry in entries if entry.scales is not None]:
        features = (features * torch.cat(scales, dim=1)[..., None]).to(placement.dtype)
    if all(own.picks is None for own in visuals):
        return features
    picks = []
    first = 0
    for own in visuals:
        picks.append(first + own.rows)
        first += own.offered
    return features.index_select(1, placement.upload(torch.from_numpy(np.concatenate(picks))))
