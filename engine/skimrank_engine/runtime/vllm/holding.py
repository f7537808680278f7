"""Inside each vLLM worker: finds what a parcel names, in its caches, in the store or in the parcel itself."""

import pickle
from typing import NamedTuple

import torch
from torch import Tensor

from ...base.devices import Placement
from ...base.lru import Lru
from ...models.turns import Turner
from ...store.budgets import default_gpu_bytes
from ...store.entry import Entry
from ...store.store import Store
from ...store.tiers import Tiers
from ..codec import Coder, Decoded
from .messages import Parcel, Request, Start
from .shelf import Shelf

Ticket = tuple[int, int]  # a parcel's number, and a request's index in it

_CODECS = 8  # one for each instruction that has a readout


class Held(NamedTuple):
    request: Request
    entries: list[Entry]
    query_entries: list[Entry]
    weights: Tensor
    states: Tensor | None
    decoded: Decoded | None  # if its prefix is codes


class Holder:
    def __init__(self, start: Start, placement: Placement) -> None:
        self._placement = placement
        self._rotary = start.rotary
        # A second engine, and the vision tower, must still find room.
        gpu_bytes = default_gpu_bytes(placement, 0) // 2 if start.gpu_bytes is None else start.gpu_bytes
        shelf_gpu_bytes = gpu_bytes // 2 if start.keeps_prefixes else 0
        shelf_host_bytes = start.host_bytes // 2 if start.keeps_prefixes else 0
        self.shelf = Shelf(placement, shelf_gpu_bytes, shelf_host_bytes)
        disk = Store(start.store).disk
        self.tiers = Tiers(placement, disk, gpu_bytes - shelf_gpu_bytes, start.host_bytes - shelf_host_bytes)
        self._decoders: Lru[Decoded] = Lru(_CODECS)
        self.held: dict[Ticket, Held] = {}

    def hold(self, parcel: Parcel) -> set[str]:
        """Keeps the parcel's entries until it has run, whatever happens to the store. Returns the keys not found."""
        self.shelf.release(parcel.released)
        found = {key: Entry.from_bytes(key, "", data) for key, data in parcel.enclosed.items() if key != parcel.codec}
        for key, entry in found.items():
            self.tiers.host.put(key, entry, len(parcel.enclosed[key]))
        keys = {key for request in parcel.requests for key in (*request.handles, *request.query_handles)}
        found |= {key: self.shelf.entries[key] for key in keys if key in self.shelf.entries}
        found |= self.tiers.fetch(keys - found.keys())
        missing = keys - found.keys()
        decoded = None
        if parcel.codec and not (decoded := self._decoder(parcel.codec, parcel.enclosed)):
            missing.add(parcel.codec)
        if missing:
            return missing
        weights = self._placement.upload(torch.from_numpy(parcel.weights))
        # A query's requests share one array.
        arrays = {id(own.states): own.states for own in parcel.requests if own.states is not None}
        states = {key: self._placement.upload(torch.from_numpy(array)) for key, array in arrays.items()}
        for index, request in enumerate(parcel.requests):
            entries = [found[key] for key in request.handles]
            query_entries = [found[key] for key in request.query_handles]
            own_states = states.get(id(request.states))
            self.held[parcel.number, index] = Held(request, entries, query_entries, weights, own_states, decoded)
        return set()

    def _decoder(self, key: str, enclosed: dict[str, bytes]) -> Decoded | None:
        if not (decoded := self._decoders.get([key]).get(key)) and key in enclosed:
            assert self._rotary is not None
            turner = Turner(self._rotary, self._placement.device)
            decoded = Decoded(Coder(pickle.loads(enclosed[key]), self._placement, turner), self.tiers, self._placement)
            self._decoders.put(key, decoded, 1)
        return decoded
