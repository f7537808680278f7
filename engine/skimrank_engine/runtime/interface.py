from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from skimrank_kernels.sequences import Ints

from ..models.model import Model
from ..models.prompts import Prompt
from ..pairs.windows import NO_DOCUMENT, Window
from ..scoring.readout import Readout
from ..store.entry import Entry
from .scheduler import Stage


class Pair(NamedTuple):
    """The prompt's head, the window, and the prompt's tail."""

    prompt: Prompt
    window: Window
    features: Sequence[Entry] = ()  # one for each of the window's sheets
    prefix: Entry | None = None  # stands for the window under a document-first readout


def filler(model: Model, head: Ints, length: int) -> Pair:
    return Pair(Prompt(head, np.full(length, model.prompter.yes), 0), NO_DOCUMENT)


def fillers(model: Model, head: Ints) -> list[Pair]:
    return [filler(model, head, length) for length in model.warm_up_lengths]


class Backend(Protocol):
    def stage(self, readout: Readout | None) -> Stage[Pair, float]:
        """What gives each pair's margin: the model's own, or the readout's before its offset."""

    def warm_up(self, readout: Readout | None) -> None:
        """Loads and compiles what `stage` will need. It is called on the scheduler's thread."""

    def close(self) -> None: ...
