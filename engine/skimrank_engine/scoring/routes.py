"""The ways to score a pair. A route owns the prompt, the windows, how batches are cut, and where the decoder stops."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakValueDictionary

from ..base.streams import spans
from ..models.model import Model
from ..models.prompts import Prompt
from ..models.query import Query
from ..pairs.corpus import Candidate, Owners
from ..pairs.windows import Window
from ..runtime.interface import Exit, Pair
from ..runtime.vllm.receipts import KeepingExit, Receipt
from ..settings import Order
from .encoding import Encoder
from .prefixes import Prefixes
from .readout import FastSetting, Readout
from .subsampling import kept_rows
from .tails import Tails

# A prefix costs little time, but a batch must still hold it in memory.
_PREFIX_TOKENS_PER_TOKEN = 8


class Work(NamedTuple):
    """Pairs whose tensors are at hand, for one batch."""

    pairs: list[Pair]
    tokens: int


class Route(ABC):
    """With no readout, a route gives the exit's margins as they are."""

    prefixes: Prefixes | None = None

    def __init__(self, model: Model, exit_: Exit, order: Order, instruction: str, readout: Readout | None) -> None:
        self._model = model
        self.exit = exit_
        self._order = order
        self._instruction = instruction
        self.readout = readout

    def prompt(self, query: Query, adapter: str | None = None) -> Prompt:
        return self._model.prompter.prompt(query, self._instruction, self._order, adapter)

    def windows(
        self, prompt: Prompt, candidates: Sequence[Candidate], most_tokens: int | None = None
    ) -> list[list[Window]]:
        """Each candidate's. With `most_tokens`, each is cut to one window."""
        room = prompt.room
        # Rounded down, so that queries of similar length see the same windows and share their prefixes.
        stable = room - room % max(self._model.profile.pair_tokens // 8, 1) or room
        if self.exit.mode == "fast" and self.exit.prefixes:
            room = stable
        if self._model.profile.cuts or most_tokens is not None:
            return [candidate.outline.cut(min(room, most_tokens or room)) for candidate in candidates]
        text_room = stable if self._order == "document-first" else room
        return [candidate.outline.split(room, text_room) for candidate in candidates]

    def work(self, prompt: Prompt, windows: Sequence[Window], owners: Owners, budget: int) -> Iterator[Work]:
        """Each batch is fetched only when it is asked for."""
        costs = self.costs(prompt, windows, budget)
        for batch in spans(costs, budget):
            yield Work(self._pairs(prompt, windows[batch], owners), sum(costs[batch]))

    def costs(self, prompt: Prompt, windows: Sequence[Window], budget: int) -> list[int]:
        """The tokens of a batch's budget that each pair takes."""
        tail = len(prompt.tail)
        return [tail + len(window.ids) for window in windows]

    def warm_up(self) -> None:  # noqa: B027 - most need nothing besides their backend
        """It is called on the scheduler's thread."""

    @abstractmethod
    def _pairs(self, prompt: Prompt, windows: Sequence[Window], owners: Owners) -> list[Pair]: ...


class WholeRoute(Route):
    """The window runs beside the query, from its visual tokens."""

    def __init__(
        self,
        model: Model,
        encoder: Encoder,
        exit_: Exit,
        setting: FastSetting,
        instruction: str,
        readout: Readout | None = None,
    ) -> None:
        super().__init__(model, exit_, setting.order, instruction, readout)
        self._encoder = encoder
        self._setting = setting

    def _pairs(self, prompt: Prompt, windows: Sequence[Window], owners: Owners) -> list[Pair]:
        keep, pattern = self._setting.keep, self._setting.pattern
        pairs = []
        for window, features in zip(windows, self._encoder.features(windows, owners), strict=True):
            if keep < 1:
                window = window.subset(*kept_rows(window, features, self._model.prompter.image_token, keep, pattern))
            pairs.append(Pair(prompt, window, features))
        return pairs


class PrefixRoute(Route):
    """Only the prompt's tail runs, and attends to the window's stored keys and values."""

    prefixes: Prefixes

    def __init__(
        self,
        model: Model,
        prefixes: Prefixes,
        exit_: Exit,
        instruction: str,
        batch_bytes: int,
        readout: Readout | None = None,
        tails: Tails | None = None,
    ) -> None:
        super().__init__(model, exit_, "document-first", instruction, readout)
        self._tails = tails
        self.prefixes = prefixes
        self._batch_bytes = batch_bytes

    def prompt(self, query: Query, adapter: str | None = None) -> Prompt:
        prompt = super().prompt(query, adapter)
        if self._tails:
            prompt = self._tails(prompt)
        return replace(prompt, head=self.prefixes.shape.head, lead=len(self.prefixes.shape.lead))

    def costs(self, prompt: Prompt, windows: Sequence[Window], budget: int) -> list[int]:
        tail = len(prompt.tail) - prompt.lead
        lengths = [len(window.ids) for window in windows]
        costs = [tail + length // _PREFIX_TOKENS_PER_TOKEN for length in lengths]
        if sum(lengths) * self.prefixes.token_bytes <= self._batch_bytes:
            return costs
        by_size = (self.prefixes.read_bytes(window) * budget // self._batch_bytes for window in windows)
        return list(map(max, costs, by_size))

    def warm_up(self) -> None:
        self.prefixes.warm_up()

    def _pairs(self, prompt: Prompt, windows: Sequence[Window], owners: Owners) -> list[Pair]:
        entries = self.prefixes.fetch(windows, owners)
        return [Pair(prompt, window, (), entry) for window, entry in zip(windows, entries, strict=True)]


class StoredPrefixRoute(PrefixRoute):
    """For vLLM, whose workers keep the keys and values of the windows that they run. So none is built here."""

    exit: KeepingExit

    def __init__(
        self, model: Model, prefixes: Prefixes, whole: Route, exit_: KeepingExit, instruction: str, batch_bytes: int
    ) -> None:
        super().__init__(model, prefixes, exit_, instruction, batch_bytes)
        self._whole = whole
        self._receipts: WeakValueDictionary[str, Receipt] = WeakValueDictionary()  # by the window's key

    def costs(self, prompt: Prompt, windows: Sequence[Window], budget: int) -> list[int]:
        """A prefix takes as much of vLLM's paged cache as its window does."""
        return self._whole.costs(prompt, windows, budget)

    def warm_up(self) -> None:
        """Building a prefix would load the whole decoder into this process too."""

    def _pairs(self, prompt: Prompt, windows: Sequence[Window], owners: Owners) -> list[Pair]:
        if not self.exit.kept_head.is_filled:  # the engine's cache cannot be read or written
            return self._whole._pairs(prompt, windows, owners)
        receipts = {window: self._receipt(window) for window in windows}
        pairs = {window: Pair(prompt, window, (), receipt) for window, receipt in receipts.items()}
        unkept = [window for window in windows if not receipts[window].is_filled]
        cold = []
        for window, stored in zip(unkept, self.prefixes.find(unkept) if unkept else (), strict=True):
            if stored:
                pairs[window] = Pair(prompt, window, (), stored)
            else:
                cold.append(window)
        for pair in self._whole._pairs(prompt, cold, owners):
            pairs[pair.window] = pair._replace(prefix=receipts[pair.window])
        return [pairs[window] for window in windows]

    def _receipt(self, window: Window) -> Receipt:
        if (receipt := self._receipts.get(window.key)) is None:
            receipt = self._receipts[window.key] = Receipt(len(window) + len(self.prefixes.shape.lead))
        return receipt
