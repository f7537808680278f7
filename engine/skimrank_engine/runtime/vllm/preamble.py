"""What the user's process computes of `fast` mode, in the native decoder: the part that no document changes."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from ...models.model import Model
from ...models.prompts import Prompt
from ...store.entry import Entry
from ...store.tiers import Tiers
from ..band import UnderBand
from ..codec import coded_token_bytes
from ..interface import Exit
from ..packing import run_head


class Preamble:
    """For an exit with prefixes. A shallow engine may be replaced, so it keeps none of this for us."""

    def __init__(self, model: Model, tiers: Tiers, exit_: Exit) -> None:
        assert exit_.head is not None
        states = run_head(model, tiers, exit_.head, exit_.depth)
        in_band = states[exit_.first :].transpose(1, 2).contiguous().cpu()
        self.head = Entry(f"head-{exit_.head.key}-{exit_.first}-{exit_.depth}", "", in_band)  # laid out as a prefix
        self._under_band = exit_.stand_in and UnderBand(model, tiers, exit_.stand_in, {exit_.head: states}, True)

    def states(self, prompts: Sequence[Prompt]) -> dict[Prompt, NDArray[np.float32]]:
        """Each one's tail where the band starts, [tokens, hidden]; or nothing, if it starts at the embeddings."""
        if not self._under_band:
            return {}
        distinct = list(dict.fromkeys(prompts))
        states = self._under_band.states(distinct).float().cpu()
        parts = states.split([len(prompt.tail) - prompt.lead for prompt in distinct])
        return {prompt: part.numpy() for prompt, part in zip(distinct, parts, strict=True)}


def blank_prefix(model: Model, exit_: Exit) -> Entry:
    """One token in the exit's form, to warm an engine up with."""
    if exit_.codec:
        codes = torch.zeros(1, coded_token_bytes(exit_.codec.basis.shape[1]), dtype=torch.uint8)
        return Entry(f"warm-up-{exit_.codec.key}", "", codes)
    shape = model.description.decoder
    values = torch.zeros(exit_.depth - exit_.first, 2 * shape.kv_heads, 1, shape.head_dim, dtype=torch.int8)
    return Entry(f"warm-up-{len(values)}", "", values, torch.ones(values.shape[:3], dtype=torch.float32))
