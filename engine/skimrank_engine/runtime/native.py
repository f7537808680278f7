"""The packed decoder as a backend."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from torch import Tensor

from skimrank_kernels import TRITON

from ..models.decoder import Batch
from ..models.model import Model
from ..scoring.readout import Readout
from ..store.tiers import Tiers
from .graphs import BUCKETS, Graphs
from .interface import Pair, filler, fillers
from .packing import Packed, pack
from .scheduler import Stage


class NativeBackend:
    def __init__(self, model: Model, tiers: Tiers, budget: int) -> None:
        self.exit = lru_cache(8)(lambda readout: Exit(model, tiers, readout, budget))

    def stage(self, readout: Readout | None) -> Stage[Pair, float]:
        return self.exit(readout).stage

    def warm_up(self, readout: Readout | None) -> None:
        self.exit(readout).warm_up()

    def close(self) -> None:
        self.exit.cache_clear()


class Exit:
    """One way to end the decoder: the model's own margin after every layer, or a readout after a few."""

    def __init__(self, model: Model, tiers: Tiers, readout: Readout | None, budget: int) -> None:
        self._model, self._tiers, decoder = model, tiers, model.decoder
        self._depth = readout.setting.depth if readout else decoder.shape.layers
        self._stored = readout is not None and readout.setting.uses_prefix
        self._pooled = readout is not None
        weights = readout.weights if readout else decoder.margin_weights(model.prompter.yes, model.prompter.no)
        self._weights = weights.to(model.placement.device)
        # Under a document-first readout every prompt has this head. It is held here once, and in no prefix.
        self._head = model.prompter.head(readout.instruction if readout else None)
        self._head_kv: Tensor | None = None
        self._graphs = Graphs(self._run, model.placement.device) if self._stored and self._can_capture() else None
        self.stage = Stage("fast" if readout else "exact", budget, self._launch)

    def pack(self, pairs: Sequence[Pair]) -> Packed:
        if self._stored:
            if self._head_kv is None:
                self._head_kv = self._run_head()
            for pair in pairs:
                pair.prompt.head_kv = self._head_kv
        return pack(self._model, self._tiers, pairs, self._depth, self._pooled, self._stored)

    def forward(self, packed: Packed) -> Tensor:
        margins = (self._graphs or self._run)(packed.batch)
        packed.keep_heads()
        return margins

    def warm_up(self) -> None:
        for pair in fillers(self._model, self._head):
            packed = self.pack([pair])
            self.forward(packed)
        if self._graphs:
            for bucket in reversed(BUCKETS):  # largest first, so that the others fit in its memory
                self._graphs.prepare(packed.batch, bucket)

    def _can_capture(self) -> bool:
        return self._model.placement.on_gpu and self._model.decoder.ops is TRITON

    def _run_head(self) -> Tensor:
        batch = pack(self._model, self._tiers, [filler(self._model, self._head, 1)], self._depth).batch
        self._run(batch)
        return batch.shared

    def _run(self, batch: Batch) -> Tensor:
        decoder = self._model.decoder
        return decoder.ops.readout(
            *decoder.run(batch, self._depth), batch.spans, self._weights, decoder.description.eps
        )

    def _launch(self, pairs: Sequence[Pair]) -> Callable[[], Sequence[float]]:
        wait = self._model.placement.download([self.forward(self.pack(pairs))])
        return lambda: wait()[0].tolist()
