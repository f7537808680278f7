"""Prefixes as codes. A token's keys and values in all the band's layers become 4 bits on each of a few components."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from skimrank_kernels import Ops, ops_for
from skimrank_kernels.decode import Codebook, decoding, pack_codes
from skimrank_kernels.linear import Projection, linear
from skimrank_kernels.round_rows import ScaledRows

from ..base.devices import Placement
from ..base.hashing import digest
from ..base.lru import Lru
from ..store.entry import Entry
from ..store.tiers import Tiers
from .tags import TAG_BYTES, kinds_of, positions_of

# From positions [3, tokens] to rotary cosines and sines.
Turns = Callable[[Tensor], Tensor]

_REMEMBERED = 1 << 16  # prefixes that were decoded once


def coded_token_bytes(components: int) -> int:
    return components // 2 + TAG_BYTES


@dataclass(frozen=True, eq=False)
class Codec:
    """What calibration fits. A token's channels are its keys in every layer, before their rotation, then its values."""

    means: Tensor  # bfloat16 [kinds, 2, layers, kv_heads, head_dim]
    basis: Tensor  # int8 [channels, components]
    scales: Tensor  # float32 [channels, 1]: of the basis
    gains: Tensor  # float32 [channels]: how much each counts. Under these the components are orthogonal.

    @cached_property
    def key(self) -> str:
        parts = self.means, self.basis, self.scales, self.gains
        return digest(*(part.view(torch.uint8).numpy().tobytes() for part in parts))


def unrotated(layers: Sequence[Tensor], turns: Tensor, ops: Ops) -> Tensor:
    """Each layer's [tokens, 2 * kv_heads, head_dim], as [tokens, 2, layers, kv_heads, head_dim] before rotation."""
    states = torch.stack([kv.unflatten(1, (2, -1)) for kv in layers], dim=2)
    cos, sin = turns.chunk(2, dim=1)
    ops.rotary(states.flatten(1, 3), torch.cat([cos, -sin], dim=1), states.shape[2] * states.shape[3])
    return states


class Coder:
    """A codec on a device. A coded prefix is uint8 [tokens, components / 2 + TAG_BYTES]."""

    def __init__(self, codec: Codec, placement: Placement, turns: Turns) -> None:
        self._codec = codec
        self._placement = placement
        self._turns = turns
        self._ops = ops_for(placement.device, placement.dtype)

    def encode(self, layers: Sequence[Tensor], tags: Tensor) -> Tensor:
        """From each layer's keys and values, [tokens, 2 * kv_heads, head_dim]."""
        states = unrotated(layers, self._turns(positions_of(tags)), self._ops)
        states -= self._book.means.index_select(0, kinds_of(tags))
        codes = pack_codes(self._project(states.flatten(1)).float())
        return torch.cat([codes, tags[:, None].view(torch.uint8)], dim=1)

    def decode(self, coded: Sequence[Tensor]) -> list[Tensor]:
        """Each as attention reads it, [layers, 2 * kv_heads, tokens, head_dim], in memory of its own."""
        rows = torch.cat(list(coded))
        tags = rows[:, -TAG_BYTES:].clone(memory_format=torch.contiguous_format).view(torch.int64)[:, 0]
        states = self._decode(rows[:, :-TAG_BYTES], kinds_of(tags), self._turns(positions_of(tags)))
        *leading, _, head_dim = states.shape
        own = [states.new_empty(*leading, len(codes), head_dim) for codes in coded]
        torch.split_with_sizes_copy(states, [len(codes) for codes in coded], 3, out=own)
        return [prefix.flatten(1, 2) for prefix in own]

    def warm_up(self) -> None:
        width = coded_token_bytes(self._codec.basis.shape[1])
        self.decode([torch.zeros(1, width, dtype=torch.uint8, device=self._placement.device)])

    @cached_property
    def _book(self) -> Codebook:
        codec, device = self._codec, self._placement.device
        return Codebook(ScaledRows(codec.basis.to(device), codec.scales.to(device)), self._placement.put(codec.means))

    @cached_property
    def _decode(self) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        return decoding(self._book, self._ops)

    @cached_property
    def _project(self) -> Projection:
        codec = self._codec
        weighted = codec.basis * codec.scales * codec.gains[:, None]
        lengths = weighted.square().sum(0).clamp_min(1e-30)
        return linear(self._placement.put((weighted * codec.gains[:, None] / lengths).T))


class Decoded:
    """Coded prefixes as attention reads them. One that is asked for again stays decoded, where the device has room."""

    def __init__(self, coder: Coder, tiers: Tiers, placement: Placement) -> None:
        self.coder = coder
        self._tiers = tiers
        self._kept = tiers.gpu if placement.on_gpu else tiers.host
        self._seen: Lru[bool] = Lru(_REMEMBERED)

    def __call__(self, entries: Sequence[Entry]) -> list[Entry]:
        keys = [f"{entry.key}-decoded" for entry in entries]
        found = self._kept.get(keys)
        if cold := {key: entry for key, entry in zip(keys, entries, strict=True) if key not in found}:
            again = self._seen.get(cold)
            coded = self._tiers.on_device(list(cold.values()))
            for key, entry, values in zip(cold, coded, self.coder.decode([own.values for own in coded]), strict=True):
                # A passing entry is dropped when it is evicted, so only codes ever cross the bus.
                found[key] = Entry(key, entry.source, values, priority="passing")
                if key in again:
                    self._kept.put(key, found[key], values.nbytes, spare=True)
                self._seen.put(key, True, 1)
        return [found[key] for key in keys]
