"""Inside each vLLM worker: reads the store, and gives a step what its requests' token ids only stand for."""

import pickle
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from skimrank_kernels import TRITON, ops_for
from skimrank_kernels.scatter import Loads, gather, load_table, scatter_torch, scatter_triton
from skimrank_kernels.sequences import Ints

from ...base.devices import Placement
from ...models.score_head import ScoreHead
from ...store.entry import Entry
from ..codec import Decoded
from ..packing import Visuals, gather_features, upload
from .holding import Held, Holder, Ticket
from .messages import Request, Start, is_coded, prefix_tokens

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
    states: Tensor | None  # [tokens, hidden]: in place of the ids' embeddings, where the layers are a band


class Feeder:
    def __init__(self, start: Start, placement: Placement, first_head: int) -> None:
        self._placement = placement
        self._image_token = start.image_token
        self._first_head = first_head
        holder = Holder(start, placement)
        self.hold = holder.hold
        self.shelf = holder.shelf
        self._tiers = holder.tiers
        self._held = holder.held
        self._ops = ops_for(placement.device, placement.dtype)
        self._scatter = scatter_triton if self._ops is TRITON else scatter_torch
        head: ScoreHead | None = pickle.loads(start.score_head) if start.score_head else None
        self._score_head = head.to(placement.device) if head else None
        self._fed: set[Ticket] = set()

    def load(self, step: Sequence[Admitted], block: int, caches: Sequence[Tensor]) -> None:
        """Writes the stored keys and values that the prefix cache lacked into each layer's paged cache."""
        wanted: dict[Decoded | None, list[tuple[Entry, Ints]]] = defaultdict(list)
        for admitted in step:
            held = self._held[admitted.ticket]
            first = 0
            for entry in held.entries if held.request.stored else ():
                end = first + prefix_tokens(entry)
                if (lacking := max(first, admitted.cached)) < end:
                    slots = _slots(admitted, block, lacking, end)
                    wanted[held.decoded if is_coded(entry) else None].append((entry, slots))
                first = end
        # A launch takes entries of one dtype, with either all the model's heads or only this worker's.
        launches: dict[tuple[torch.dtype, int], list[tuple[Entry, Ints]]] = defaultdict(list)
        for decoded, items in wanted.items():
            entries = (decoded or self._tiers.on_device)([entry for entry, _ in items])
            for entry, (_, slots) in zip(entries, items, strict=True):
                launches[entry.values.dtype, entry.values.shape[1] // 2].append((entry, slots))
        for (_, heads), items in launches.items():
            prefixes = [entry.prefix for entry, _ in items]
            targets = [slots for _, slots in items]
            loads = Loads(prefixes, targets, *upload(self._placement, load_table(prefixes, targets)))
            first_head = 0 if heads == caches[0].shape[1] else self._first_head
            for layer, cache in enumerate(caches):
                self._scatter(cache, loads, layer, first_head)

    def inputs(self, step: Sequence[Admitted], block: int) -> Inputs:
        slots = []
        ids = []
        positions = []
        visuals = []
        states = []
        for admitted in step:
            held = self._held[admitted.ticket]
            request = held.request
            prompt = request.prompt
            window = request.window
            first = max(admitted.cached, request.stored)
            count = len(request.tokens) - first
            slots.append(_slots(admitted, block, first, len(request.tokens)))
            ids.append(np.concatenate([prompt.head.ids, window.ids, prompt.tail.ids])[-count:])
            positions.append(_positions(request)[:, -count:])
            if visual := np.count_nonzero(ids[-1] == self._image_token):
                visuals += _last_visuals(held, int(visual))
            if held.states is not None:
                states.append(held.states)
            self._fed.add(admitted.ticket)
        flat = np.concatenate(ids)
        arrays = np.concatenate(slots), flat, np.hstack(positions), np.flatnonzero(flat == self._image_token)
        features = gather_features(self._placement, self._tiers, visuals) if visuals else None
        return Inputs._make([*upload(self._placement, *arrays), features, torch.cat(states) if states else None])

    def keep(self, step: Sequence[Admitted], block: int, caches: Sequence[Tensor]) -> None:
        """Once the step has run, copies the keys and values that its requests ask for onto the shelf."""
        wanted = {
            keep.key: _slots(admitted, block, keep.first, keep.end)
            for admitted in step
            if (keep := self._held[admitted.ticket].request.keep)
        }
        if not wanted:
            return
        (slots,) = upload(self._placement, np.concatenate(list(wanted.values())))
        sizes = list(map(len, wanted.values()))
        for key, values in zip(wanted, gather(caches, slots, sizes), strict=True):
            self.shelf.put(key, values)

    def read_out(self, tickets: Sequence[Ticket], ends: Ints, x: Tensor, delta: Tensor, eps: float) -> Tensor:
        """The margins of the step's requests, whose rows end at `ends`. This lets go of their entries."""
        if not self._fed.issuperset(tickets):  # they ran on zeros, and would all score alike
            raise RuntimeError("vLLM ran a step without showing it to skimrank's connector")
        self._fed.difference_update(tickets)
        held = [self._held.pop(ticket) for ticket in tickets]
        numbers = np.array([number for number, _ in tickets])
        counts = np.array([item.request.read for item in held])
        if self._score_head:
            (spans,) = upload(self._placement, np.column_stack([ends - counts, counts]))
            return self._score_head.read_out(x, delta, spans, eps)
        margins = x.new_zeros(len(held), dtype=torch.float32)
        for number, first in zip(*np.unique(numbers, return_index=True), strict=True):
            # Each parcel has its own weights. Other parcels' spans are empty, and so add nothing.
            (spans,) = upload(self._placement, np.column_stack([ends - counts, counts * (numbers == number)]))
            margins += self._ops.readout(x, delta, spans, held[first].weights, eps)
        return margins


def _last_visuals(held: Held, count: int) -> list[Visuals]:
    """A request's last visual tokens. Those before them were in the prefix cache, or in its stored prefix."""
    request = held.request
    segments = [
        Visuals(held.query_entries if request.prompt.head.sheets else ()),
        Visuals(() if request.stored else held.entries, request.window.picks),
        Visuals(held.query_entries if request.prompt.tail.sheets else ()),
    ]
    taken: list[Visuals] = []
    for own in reversed(segments):
        if count and (offered := len(own.rows)):
            taken.insert(0, own if offered <= count else own._replace(picks=own.rows[-count:]))
            count = max(count - offered, 0)
    return taken


def _positions(request: Request) -> Ints:
    """[3, tokens]"""
    head = request.prompt.head
    window = request.window
    tail = request.prompt.tail
    return np.hstack([head.positions, head.span + window.positions, head.span + window.span + tail.positions])


def _slots(admitted: Admitted, block: int, first: int, end: int) -> Ints:
    blocks, offsets = np.divmod(np.arange(first, end), block)
    slots: Ints = np.array(admitted.blocks)[blocks] * block + offsets
    return slots
