"""The layers under the band. They see a stand-in for the document, so they run once for a query, not for each pair."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ..models.decoder import Batch
from ..models.model import Model
from ..models.prompts import Prompt
from ..models.segment import Segment
from ..pairs.windows import NO_DOCUMENT
from ..store.entry import Entry
from ..store.tiers import Tiers
from .graphs import graphs_for
from .interface import Pair, StandIn
from .packing import pack


class UnderBand:
    def __init__(
        self, model: Model, tiers: Tiers, stand_in: StandIn, head_states: Mapping[Segment, Tensor], captures: bool
    ) -> None:
        """`head_states` must hold a prompt's head by the time that its states are asked for."""
        self._model = model
        self._tiers = tiers
        self._stand_in = stand_in
        self._window = replace(NO_DOCUMENT, span=stand_in.span)
        self._prefix: Entry | None = None
        self._head_states = head_states
        self._graphs = graphs_for(model, self._run) if captures else None
        # They go with the request, whose later batches use them too.
        self._known: WeakKeyDictionary[Prompt, Tensor] = WeakKeyDictionary()

    def states(self, prompts: Sequence[Prompt]) -> Tensor:
        """The residual stream of each prompt's tail where the band starts, end to end: [tokens, hidden]."""
        if new := [prompt for prompt in dict.fromkeys(prompts) if prompt not in self._known]:
            states = (self._graphs or self._run)(self._pack(new))
            lengths = [len(prompt.tail) - prompt.lead for prompt in new]
            self._known.update(zip(new, states.split(lengths), strict=True))
        return torch.cat([self._known[prompt].repeat(len(list(run)), 1) for prompt, run in groupby(prompts)])

    def warm_up(self, prompt: Prompt) -> None:
        if self._graphs:
            self._graphs.warm_up(self._pack([prompt]))

    def _pack(self, prompts: Sequence[Prompt]) -> Batch:
        values = self._stand_in.values
        self._prefix = self._prefix or Entry("stand-in", "", self._model.placement.put(values))
        pairs = [Pair(prompt, self._window, (), self._prefix) for prompt in prompts]
        states = self._head_states
        return pack(
            self._model, self._tiers, pairs, len(values), head_states=states, pooled=True, prefixes="full"
        ).batch

    def _run(self, batch: Batch) -> Tensor:
        x, delta = self._model.decoder.run(batch, len(self._stand_in.values))
        return x + delta
