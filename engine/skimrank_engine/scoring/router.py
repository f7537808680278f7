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
from ..settings import DEFAULT_CANDIDATES, Form, Settings
from ..store.tiers import Tiers
from .encoding import Encoder
from .forming import PrefixShape
from .prefixes import Prefixes
from .readout import FastSetting, Readout
from .routes import PrefixRoute, Route, StoredPrefixRoute, WholeRoute
from .tails import Tails

_KEPT = 8
_LONG_TAIL = 128  # tokens; an ordinary query always gets the mode that it asked for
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
        self._disk = tiers.disk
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
        if readout and not isinstance(query, str):
            readout.check_yields_to_exact("a query with an image", "ask for exact mode")
        if readout and isinstance(query, str):
            route = self.fast(readout)
        elif adapter:  # its keys and values are its own
            route = self.whole(instruction)
        else:
            route = self.exact(instruction)
        prompt = route.prompt(query, adapter)
        if _merged_with_lead(route, prompt) or self._exact_is_cheaper(route, prompt):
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
        tails = Tails(model.prompter, instruction, setting.tail)
        stand_in = readout.stand_in if readout else None
        codec = readout.codec if readout else None
        form: Form = "full" if setting.components else "int8"
        exit_ = Exit("fast", setting.depth, weights, True, form, head, stand_in, codec, setting.int8)
        prefixes = self._prefixes(PrefixShape(head, tails.lead, setting, form, codec))
        return PrefixRoute(model, prefixes, exit_, instruction, self._batch_bytes, readout, tails)

    def whole_prefixes(self, instruction: str, depth: int) -> Prefixes:
        """With the lead, and nothing dropped or rounded. At full depth they are those of `exact`."""
        prompter = self._model.prompter
        setting = FastSetting("document-first", depth, 1.0)
        return self._prefixes(PrefixShape(prompter.head(instruction), prompter.lead(instruction), setting, "full"))

    def _exact_is_cheaper(self, route: Route, prompt: Prompt) -> bool:
        """A query-first model reads a long query once, where a prefix has it read again for each document.

        The documents here are those of calibration, so that a logit does not depend on the other candidates.
        """
        readout = route.readout
        if not (readout and readout.window_tokens and route.prefixes) or self._everything.uses_prefix:
            return False
        tail = len(prompt.tail) - prompt.lead
        if tail < _LONG_TAIL or readout.teacher or (self._disk and not self._disk.keeps_visual_tokens()):
            return False
        exact = (readout.window_tokens + (len(prompt.head) + tail) / DEFAULT_CANDIDATES) * self._everything.depth
        return exact < tail * readout.setting.band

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


def _merged_with_lead(route: Route, prompt: Prompt) -> bool:
    """Whether the query's first characters have joined the fixed words that the route's prefixes end with."""
    prefixes = route.prefixes
    return prefixes is not None and not np.array_equal(prompt.tail.ids[: prompt.lead], prefixes.shape.lead.ids)
