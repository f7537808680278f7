"""Inside each vLLM worker: reads the store, and gives a step what its requests' token ids only stand for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skimrank_kernels import TRITON, ops_for
from skimrank_kernels.scatter import Loads, load_table, scatter_torch, scatter_triton
from skimrank_kernels.sequences import Ints

from ...base.devices import Placement
from ...store.budgets import default_gpu_bytes
from ...store.entry import Entry
from ...store.store import Store
from ...store.tiers import Tiers
from ..interface import Pair
from ..packing import gather_features, upload
from .messages import Parcel, Request, Start

Ticket = tuple[int, int]  # a batch's number, and a job's index in it

# The attention backends that lay their cache out as `scatter` writes it.
PLAIN_CACHES = {"FLASH_ATTN", "FLASHINFER", "TRITON_ATTN"}


class Admitted(NamedTuple):
    """A request that vLLM's scheduler has put in this step."""

    ticket: Ticket
    blocks: list[int]
    cached: int  # leading tokens that the prefix cache had


class Inputs(NamedTuple):
    slots: Tensor  # [tokens]: each token's place in the paged cache, which tells it from the step's other tokens
    ids: Tensor  # [tokens]
    positions: Tensor  # [3, tokens]
    visual: Tensor  # [visual tokens]: indices into the above
    features: Tensor | None  # [mergers, visual tokens, hidden]


class _Held(NamedTuple):
    job: Request
    entries: list[Entry]
    weights: Tensor


class Feeder:
    def __init__(self, start: Start, placement: Placement, first_head: int) -> None:
        self._placement, self._image_token, self._first_head = placement, start.image_token, first_head
        # A second engine, and the vision tower, must still find room.
        gpu_bytes = default_gpu_bytes(placement, 0) // 2 if start.gpu_bytes is None else start.gpu_bytes
        self._tiers = Tiers(placement, Store(start.store).disk, gpu_bytes, start.host_bytes)
        self._ops = ops_for(placement.device, placement.dtype)
        self._scatter = scatter_triton if self._ops is TRITON else scatter_torch
        self._held: dict[Ticket, _Held] = {}

    def hold(self, batch: Parcel) -> set[str]:
        """Keeps the batch's entries until it has run, whatever happens to the store. Returns the keys not found."""
        found = {key: Entry.from_bytes(key, "", data) for key, data in batch.enclosed.items()}
        for key, entry in found.items():
            self._tiers.host.put(key, entry, len(batch.enclosed[key]))
        keys = {key for job in batch.jobs for key in job.handles}
        found |= self._tiers.fetch(keys - found.keys())
        if missing := keys - found.keys():
            return missing
        weights = self._placement.upload(torch.from_numpy(batch.weights))
        for index, job in enumerate(batch.jobs):
            self._held[batch.number, index] = _Held(job, [found[key] for key in job.handles], weights)
        return set()

    def load(self, step: Sequence[Admitted], block: int, caches: Sequence[Tensor]) -> None:
        """Writes the stored keys and values that the prefix cache lacked into each layer's paged cache."""
        heads: list[tuple[Entry, Ints]] = []
        prefixes: list[tuple[Entry, Ints]] = []
        for admitted in step:
            job, entries, _ = self._held[admitted.ticket]
            bounds = (0, len(job.prompt.head), job.stored)
            for kind, entry, first, end in zip((heads, prefixes), entries, bounds, bounds[1:], strict=False):
                if job.stored and admitted.cached < end:
                    kind.append((entry, _slots(admitted, block, max(first, admitted.cached), end)))
        for kind in filter(None, (heads, prefixes)):  # a head is not quantised, so each kind has its own launch
            stored = [entry.prefix for entry in self._tiers.on_device([entry for entry, _ in kind])]
            slots = [own for _, own in kind]
            loads = Loads(stored, slots, *upload(self._placement, load_table(stored, slots)))
            for layer, cache in enumerate(caches):
                self._scatter(cache, loads, layer, self._first_head)

    def inputs(self, step: Sequence[Admitted], block: int) -> Inputs:
        slots, ids, positions, pairs = [], [], [], []
        for admitted in step:
            job, entries, _ = self._held[admitted.ticket]
            prompt, window, first = job.prompt, job.window, max(admitted.cached, job.stored)
            count, lead = len(job.tokens) - first, len(prompt.head)
            own = np.concatenate([prompt.head.ids, window.ids, prompt.tail.ids])
            around = np.tile(np.r_[:lead, lead + window.span : lead + window.span + len(prompt.tail)], (3, 1))
            positions.append(np.hstack([around[:, :lead], window.positions + lead, around[:, lead:]])[:, -count:])
            slots.append(_slots(admitted, block, first, len(job.tokens)))
            ids.append(own[-count:])
            if visual := np.count_nonzero(ids[-1] == self._image_token):
                if visual < (offered := window.cells.shape[1]):
                    picks = np.arange(offered) if window.picks is None else window.picks
                    window = replace(window, picks=picks[-visual:])
                pairs.append(Pair(prompt, window, entries))
        flat = np.concatenate(ids)
        arrays = np.concatenate(slots), flat, np.hstack(positions), np.flatnonzero(flat == self._image_token)
        features = gather_features(self._placement, self._tiers, pairs) if pairs else None
        return Inputs._make([*upload(self._placement, *arrays), features])

    def read_out(self, tickets: Sequence[Ticket], ends: Ints, x: Tensor, delta: Tensor, eps: float) -> Tensor:
        """The margins of the step's requests, whose rows end at `ends`. This lets go of their entries."""
        held = [self._held.pop(ticket) for ticket in tickets]
        numbers, counts = np.array([number for number, _ in tickets]), np.array([item.job.read for item in held])
        margins = x.new_zeros(len(held), dtype=torch.float32)
        for number, first in zip(*np.unique(numbers, return_index=True), strict=True):
            # Each batch has its own weights. Other batches' spans are empty, and so add nothing.
            (spans,) = upload(self._placement, np.column_stack([ends - counts, counts * (numbers == number)]))
            margins += self._ops.readout(x, delta, spans, held[first].weights, eps)
        return margins


def _slots(admitted: Admitted, block: int, first: int, end: int) -> Ints:
    blocks, offsets = np.divmod(np.arange(first, end), block)
    slots: Ints = np.array(admitted.blocks)[blocks] * block + offsets
    return slots
