"""The packed decoder as a backend."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from weakref import WeakKeyDictionary

from torch import Tensor

from ..models.decoder import Batch
from ..models.model import Model
from ..models.segment import Segment
from ..store.tiers import Tiers
from .band import UnderBand
from .codec import Coder, Decoded
from .graphs import graphs_for
from .interface import Exit, Pair, fillers
from .packing import Packed, pack, run_head
from .scheduler import Stage


class NativeBackend:
    def __init__(self, model: Model, tiers: Tiers, budget: int) -> None:
        self.runner = lru_cache(8)(lambda exit_: Runner(model, tiers, exit_, budget))

    def stage(self, exit_: Exit) -> Stage[Pair, float]:
        return self.runner(exit_).stage

    def warm_up(self, exit_: Exit) -> None:
        self.runner(exit_).warm_up()

    def close(self) -> None:
        self.runner.cache_clear()


class Runner:
    """Runs batches as far as one exit."""

    def __init__(self, model: Model, tiers: Tiers, exit_: Exit, budget: int, captures: bool = True) -> None:
        self.model = model = model.in_int8 if exit_.int8 else model
        self._tiers = tiers
        self._exit = exit_
        self._weights = exit_.weights.to(model.placement.device)
        is_own = exit_.mode == "exact" and not model.score_head.is_dot_product
        self._score_head = model.score_head.to(model.placement.device) if is_own else None
        # They last as long as the head does: a request's own goes with the request.
        self._head_states: WeakKeyDictionary[Segment, Tensor] = WeakKeyDictionary()
        self._graphs = graphs_for(model, self._run) if captures and exit_.prefixes else None
        self._under_band = exit_.stand_in and UnderBand(model, tiers, exit_.stand_in, self._head_states, captures)
        coder = Coder(exit_.codec, model.placement, model.decoder.turns) if exit_.codec else None
        self._decoded = Decoded(coder, tiers, model.placement) if coder else None
        self.stage = Stage(exit_.mode, budget, self._launch)

    def pack(self, pairs: Sequence[Pair]) -> Packed:
        model, exit_ = self.model, self._exit
        if exit_.head is not None and exit_.head not in self._head_states:
            self._head_states[exit_.head] = run_head(model, self._tiers, exit_.head, exit_.depth)
        # First, so that a GPU has work while the rest is packed.
        states = self._under_band.states([pair.prompt for pair in pairs]) if self._under_band else None
        # A graph finishes every row, since their count is fixed.
        pooled = exit_.pooled or self._graphs is not None
        packed = pack(
            model,
            self._tiers,
            pairs,
            exit_.depth,
            head_states=self._head_states,
            pooled=pooled,
            prefixes=exit_.prefixes,
            load=self._decoded,
        )
        if states is None:
            return packed
        return replace(packed, batch=replace(packed.batch, first=exit_.first, states=states))

    def forward(self, packed: Packed) -> Tensor:
        margins = (self._graphs or self._run)(packed.batch)
        self._head_states.update(packed.fresh_heads)
        return margins

    def warm_up(self) -> None:
        head = self.model.prompter.head(None) if self._exit.head is None else self._exit.head
        for pair in fillers(self.model, head):
            packed = self.pack([pair])
            self.forward(packed)
        if self._graphs:
            self._graphs.warm_up(packed.batch)
        if self._under_band:
            self._under_band.warm_up(pair.prompt)
        if self._decoded:
            self._decoded.coder.warm_up()

    def _run(self, batch: Batch) -> Tensor:
        decoder = self.model.decoder
        x, delta = decoder.run(batch, self._exit.depth)
        if self._score_head:
            return self._score_head.read_out(x, delta, batch.spans, decoder.description.eps)
        return decoder.ops.readout(x, delta, batch.spans, self._weights, decoder.description.eps)

    def _launch(self, pairs: Sequence[Pair]) -> Callable[[], Sequence[float]]:
        download = self.model.placement.download([self.forward(self.pack(pairs))])
        return lambda: download.wait()[0].tolist()
