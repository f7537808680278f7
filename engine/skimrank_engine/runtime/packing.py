"""Pairs, end to end with no padding. Each distinct head goes in once, or not at all if a batch has already run it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from skimrank_kernels.sequences import Ints, Prefix, Sequences, choose_tiling, ragged_range, tile_table

from ..base.devices import Placement
from ..models.decoder import Batch
from ..models.model import Model
from ..models.prompts import Prompt
from ..store.entry import Entry
from ..store.tiers import Tiers
from .interface import Pair


@dataclass(frozen=True)
class Packed:
    batch: Batch
    starts: Ints  # each pair's first row
    fresh_heads: Sequence[tuple[Prompt, int]]  # with their first row in `batch.shared`

    def keep_heads(self) -> None:
        """After the batch has run: the prompts' later batches reuse these keys and values."""
        for prompt, first in self.fresh_heads:
            prompt.head_kv = self.batch.shared[:, first : first + len(prompt.head)]


def pack(
    model: Model, tiers: Tiers, pairs: Sequence[Pair], depth: int, pooled: bool = False, stored: bool = False
) -> Packed:
    """With `pooled` every tail token is read out, not only the last. With `stored`, prefixes replace the windows."""
    placement, shape = model.placement, model.description.decoder
    heads = _Heads([pair.prompt for pair in pairs], depth)
    head_starts, head_lengths, tails, bodies, spans = np.array(
        [
            (heads.starts[p.prompt], len(p.prompt.head), len(p.prompt.tail), len(p.window.ids), p.window.span)
            for p in pairs
        ]
    ).T
    bodies = 0 * bodies if stored else bodies
    lengths = bodies + tails
    starts = heads.fresh_tokens + lengths.cumsum() - lengths

    ids = np.empty(heads.fresh_tokens + lengths.sum(), np.int64)
    positions = np.empty((3, len(ids)), np.int64)
    for first, head in heads.fresh:
        ids[first : first + len(head)], positions[:, first : first + len(head)] = head, np.arange(len(head))
    if not stored:
        rows = np.repeat(starts, bodies) + ragged_range(bodies)
        ids[rows] = np.concatenate([pair.window.ids for pair in pairs])
        positions[:, rows] = np.concatenate([pair.window.positions for pair in pairs], 1) + np.repeat(
            head_lengths, bodies
        )
    along_tail = ragged_range(tails)
    tail_rows = np.repeat(starts + bodies, tails) + along_tail
    ids[tail_rows] = np.concatenate([pair.prompt.tail for pair in pairs])
    positions[:, tail_rows] = np.repeat(head_lengths + spans, tails) + along_tail

    head_sequences = np.array([(first, len(head), 0, 0) for first, head in heads.fresh], np.int64).reshape(-1, 4)
    sequences = np.concatenate([head_sequences, np.column_stack([starts, lengths, head_starts, head_lengths])])
    prefixes = [None] * len(heads.fresh) + _prefixes(tiers, pairs) if stored else None
    tiling = choose_tiling(sequences, placement.device, placement.dtype, stored)
    tiles = tile_table(sequences, prefixes, tiling.rows // (shape.heads // shape.kv_heads))
    read_rows, counts = (tail_rows, tails) if pooled else (starts + lengths - 1, np.ones_like(tails))
    read_spans = np.column_stack([counts.cumsum() - counts, counts])
    visual_rows = np.flatnonzero(ids == model.prompter.image_token)

    on_device = upload(placement, ids, positions, tiles, visual_rows, read_rows, read_spans)
    shared = heads.carried
    if heads.fresh:
        size = depth, heads.fresh_tokens, 2 * shape.kv_heads, shape.head_dim
        shared = [torch.empty(size, dtype=placement.dtype, device=placement.device), *shared]
    batch = Batch(
        ids=on_device[0],
        positions=on_device[1],
        sequences=Sequences(sequences, prefixes, tiling, on_device[2]),
        shared=shared[0] if len(shared) == 1 else torch.cat(shared, dim=1),
        fresh=heads.fresh_tokens,
        visual_rows=on_device[3],
        features=gather_features(placement, tiers, pairs) if len(visual_rows) else None,
        read_rows=None if len(read_rows) == len(ids) else on_device[4],
        spans=on_device[5],
    )
    return Packed(
        batch, starts, [(prompt, first) for prompt, first in heads.starts.items() if first < heads.fresh_tokens]
    )


class _Heads:
    """Where each prompt's head lies among the shared rows: first those to compute, then those carried over."""

    def __init__(self, prompts: Sequence[Prompt], depth: int) -> None:
        keys = {prompt: prompt.head.tobytes() for prompt in dict.fromkeys(prompts)}
        known = {key: p.head_kv[:depth] for p, key in keys.items() if p.head_kv is not None and len(p.head_kv) >= depth}
        fresh = {key: prompt.head for prompt, key in keys.items() if key not in known}
        lengths = [*map(len, fresh.values()), *(kv.shape[1] for kv in known.values())]
        firsts = dict(zip([*fresh, *known], np.cumsum([0, *lengths]).tolist(), strict=False))
        self.starts = {prompt: firsts[key] for prompt, key in keys.items()}
        self.fresh = [(firsts[key], head) for key, head in fresh.items()]
        self.fresh_tokens = sum(map(len, fresh.values()))
        self.carried = list(known.values())


def upload(placement: Placement, *arrays: Ints) -> list[Tensor]:
    """In one copy. Each array starts on 16 bytes, or Triton would compile a second kernel for the unaligned case."""
    offsets = np.cumsum([0] + [array.size + array.size % 2 for array in arrays]).tolist()
    flat = np.empty(offsets[-1], np.int64)
    for offset, array in zip(offsets, arrays, strict=False):
        flat[offset : offset + array.size] = array.ravel()
    moved = placement.upload(torch.from_numpy(flat))
    return [
        moved[offset : offset + array.size].view(array.shape) for offset, array in zip(offsets, arrays, strict=False)
    ]


def _prefixes(tiers: Tiers, pairs: Sequence[Pair]) -> list[Prefix | None]:
    entries = iter(tiers.on_device([pair.prefix for pair in pairs if pair.prefix]))
    return [Prefix(*next(entries).tensors) if pair.prefix else None for pair in pairs]


def gather_features(placement: Placement, tiers: Tiers, pairs: Sequence[Pair]) -> Tensor:
    entries = tiers.on_device([entry for pair in pairs for entry in pair.features])
    features = torch.cat([entry.values for entry in entries], dim=1)
    if scales := [entry.scales for entry in entries if entry.scales is not None]:
        features = (features * torch.cat(scales, dim=1)[..., None]).to(placement.dtype)
    if all(pair.window.picks is None for pair in pairs):
        return features
    picks, first = [], 0
    for pair in pairs:
        offered = _visual_tokens(pair.features)
        picks.append(first + (np.arange(offered) if pair.window.picks is None else pair.window.picks))
        first += offered
    return features.index_select(1, placement.upload(torch.from_numpy(np.concatenate(picks))))


def _visual_tokens(entries: Sequence[Entry]) -> int:
    return sum(entry.values.shape[1] for entry in entries)
