"""Which route a request takes. Routes are kept, since requests share a batch only if they share an exit."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial

import numpy as np
from torch import Tensor

from ..models.model import Model
from ..models.prompts import Prompt
from ..models.query import Query
from ..models.segment import text_segment
from ..runtime.interface import Exit
from ..runtime.scheduler import Scheduler
from ..runtime.vllm.receipts import KeepingExit, Receipt
from ..settings import Settings
from ..store.tiers import Tiers
from .encoding import Encoder
from .prefixes import Prefixes, PrefixShape
from .readout import FastSetting, Readout
from .routes import PrefixRoute, Route, StoredPrefixRoute, WholeRoute

_KEPT = 8
_BATCH_BYTES = 2 << 30
# With no GPU cache every prefix crosses the bus. In batches this small, one is copied while another is scored.
_STREAMED_BATCH_BYTES = 64 << 20


class Router:
    def __init__(
        self, settings: Settings, model: Model, tiers: Tiers, encoder: Encoder, scheduler: Scheduler, budget: int
    ) -> None:
        self._settings = settings
        self._model = model
        self._encoder = encoder
        self._prefixes = partial(Prefixes, model, tiers, encoder, scheduler, budget)
        streams = model.placement.on_gpu and settings.gpu_cache_bytes == 0
        self._batch_bytes = _STREAMED_BATCH_BYTES if streams else _BATCH_BYTES
        self._everything = FastSetting(model.profile.order, model.description.decoder.layers, 1.0)
        self._reusing: Callable[[str], PrefixRoute] = lru_cache(_KEPT)(self._new_reusing)
        self._reusing_exit = lru_cache(_KEPT)(self._new_reusing_exit)
        self.fast: Callable[[Readout], Route] = lru_cache(_KEPT)(self._new_fast)

    def choose(
        self, query: Query, instruction: str | None, readout: Readout | None, adapter: str | None = None
    ) -> tuple[Route, Prompt]:
        """With no readout, the model's own scores. So too for images, which no readout was fitted on."""
        if readout and isinstance(query, str):
            route = self.fast(readout)
        elif adapter:  # its keys and values are its own
            route = self.whole(instruction)
        else:
            route = self.exact(instruction)
        prompt = route.prompt(query, adapter)
        if route.prefixes and not np.array_equal(prompt.tail.ids[: prompt.lead], route.prefixes.shape.lead.ids):
            # This query's first characters have merged with the fixed words.
            route = self.whole(instruction)
            prompt = route.prompt(query, adapter)
        return route, prompt

    def exact(self, instruction: str | None) -> Route:
        if self._settings.prefix_cache and self._everything.uses_prefix:
            return self._reusing(self._instruction(instruction))
        return self.whole(instruction)

    def whole(self, instruction: str | None) -> Route:
        """The model's own scores, with nothing reused but visual tokens."""
        exit_ = self._whole_exit
        return WholeRoute(self._model, self._encoder, exit_, self._everything, self._instruction(instruction))

    def trial(self, setting: FastSetting, instruction: str, readout: Readout | None = None) -> Route:
        """The route of `fast` mode. Calibration runs it before it has a readout."""
        model = self._model
        weights = readout.weights if readout else self._margin
        if not setting.uses_prefix:
            exit_ = Exit("fast", setting.depth, weights, pooled=True)
            return WholeRoute(model, self._encoder, exit_, setting, instruction, readout)
        head = model.prompter.head(instruction)
        exit_ = Exit("fast", setting.depth, weights, pooled=True, prefixes="int8", head=head)
        prefixes = self._prefixes(PrefixShape(head, text_segment([]), setting, "int8"))
        return PrefixRoute(model, prefixes, exit_, instruction, self._batch_bytes, readout)

    def _new_fast(self, readout: Readout) -> Route:
        return self.trial(readout.setting, readout.instruction, readout)

    def _new_reusing(self, instruction: str) -> PrefixRoute:
        model = self._model
        exit_ = self._reusing_exit(tuple(model.prompter.head(instruction).ids.tolist()))
        assert exit_.head is not None
        prefixes = self._prefixes(PrefixShape(exit_.head, model.prompter.lead(instruction), self._everything, "full"))
        if isinstance(exit_, KeepingExit):
            return StoredPrefixRoute(model, prefixes, self.whole(instruction), exit_, instruction, self._batch_bytes)
        return PrefixRoute(model, prefixes, exit_, instruction, self._batch_bytes)

    def _new_reusing_exit(self, head: tuple[int, ...]) -> Exit:
        """Instructions that come after the document share one, and so share their batches and graphs."""
        depth = self._everything.depth
        kind = partial(KeepingExit, kept_head=Receipt(len(head))) if self._settings.backend == "vllm" else Exit
        return kind("exact", depth, self._margin, pooled=False, prefixes="full", head=text_segment(head))

    def _instruction(self, instruction: str | None) -> str:
        return instruction or self._model.prompter.style.instruction

    @cached_property
    def _whole_exit(self) -> Exit:
        return Exit("exact", self._everything.depth, self._margin, pooled=False)

    @cached_property
    def _margin(self) -> Tensor:
        return self._model.margin_weights()
