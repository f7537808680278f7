from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from ..models.model import Model
from ..models.prompts import Prompt
from ..models.segment import Segment, text_segment
from ..pairs.windows import NO_DOCUMENT, Window
from ..settings import Form, Mode
from ..store.entry import Entry
from .codec import Codec
from .scheduler import Stage


class Pair(NamedTuple):
    """The prompt's head, the window, and the prompt's tail."""

    prompt: Prompt
    window: Window
    features: Sequence[Entry] = ()  # one for each of the window's sheets
    prefix: Entry | None = None  # stands for the window, and for the prompt's lead


@dataclass(frozen=True, eq=False)
class StandIn:
    """A mean prefix. In the layers under the band, a query attends to it in place of each document."""

    values: Tensor  # bfloat16 [layers, 2 * kv_heads, tokens, head_dim]
    span: int  # of the window that it stands for


@dataclass(frozen=True, eq=False)
class Exit:
    """Where the decoder stops, and how its states there become a margin."""

    mode: Mode
    depth: int
    weights: Tensor  # float32 [2, hidden]: for the tail's last state, and for the mean of its states
    pooled: bool  # if not, the second row is zero
    prefixes: Form | None = None  # what pairs bring in place of their windows, if anything
    head: Segment | None = None  # that all those prefixes follow
    stand_in: StandIn | None = None  # for the layers that the prefixes lack
    codec: Codec | None = None  # if pairs bring their prefixes as codes
    int8: bool = False  # the products, whatever the model's own are

    @property
    def first(self) -> int:
        """The band's first layer. Those under it run once a query."""
        return len(self.stand_in.values) if self.stand_in else 0


def filler(model: Model, head: Segment, length: int) -> Pair:
    return Pair(Prompt(head, text_segment([model.prompter.filler_token] * length), 0), NO_DOCUMENT)


def fillers(model: Model, head: Segment) -> list[Pair]:
    return [filler(model, head, length) for length in model.warm_up_lengths]


class Backend(Protocol):
    def stage(self, exit_: Exit) -> Stage[Pair, float]:
        """What gives each pair's margin."""

    def warm_up(self, exit_: Exit) -> None:
        """Loads and compiles what `stage` will need. It is called on the scheduler's thread."""

    def close(self) -> None: ...
