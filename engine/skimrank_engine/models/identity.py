"""Every key of derived data, and what a readout was fitted on. Stores hold these, so a key must never change meaning.

A key of content, such as a window's, says what was read. These say what it was read with.
"""

from collections.abc import Collection
from dataclasses import asdict
from functools import cached_property

from ..base.hashing import digest
from ..base.numerics import Numerics
from .checkpoint import Checkpoint
from .profile import Profile
from .prompts import Prompter


class Identity:
    def __init__(
        self,
        profile: Profile,
        prompter: Prompter,
        numerics: Numerics,
        checkpoint: Checkpoint,
        vision_names: Collection[str],
    ) -> None:
        self._profile = profile
        self._prompter = prompter
        self._numerics = numerics
        self._checkpoint = checkpoint
        self._vision_names = vision_names

    @cached_property
    def layouts(self) -> str:
        style = self._prompter.style
        borders = style.before_text, style.after_text, style.empty
        page = {name: value and float(value) for name, value in asdict(self._profile.page).items()}
        # Only where they apply, so that other models keep their keys.
        more = [style.followed_by, style.trimmed] if style.followed_by or style.trimmed else []
        reads = self._profile.text_as if self._profile.description.vision else "only text"
        return digest(page, reads, self._prompter.fingerprint, borders, *more)

    @cached_property
    def visual_tokens(self) -> str:
        numerics = self._numerics
        rounded = [] if numerics.tower_products == "plain" else [numerics.tower_products]
        return digest(self.vision_weights, numerics.dtype, numerics.visual_tokens, *rounded)

    def prefixes(self, *shape: object) -> str:
        """`shape` is what a prefix holds: the prompt's tokens around the window, its layers, positions and form."""
        return digest(self.decoder_weights, self.visual_tokens, self._numerics.products, *shape)

    def readout(self, instruction: str | None) -> dict[str, str]:
        """From what each aspect is called in an error message to its fingerprint."""
        return self.readout_model | {"instruction": instruction or self._prompter.style.instruction}

    @cached_property
    def readout_model(self) -> dict[str, str]:
        """A readout survives a change of dtype, whose rounding is far below its own error."""
        products = self._numerics.products
        style = self._prompter.style
        custom = [style.instructed, self._prompter.answers] if style.is_custom else []
        return {
            "model or adapter": self.weights,
            "precision": "16 or 32 bits" if products == "plain" else products,
            "prompt": digest(style.frames, self._profile.order, *custom),
            "text_as or render setting": self.layouts,
        }

    @cached_property
    def weights(self) -> str:
        return digest(self.decoder_weights, self.vision_weights)

    @cached_property
    def vision_weights(self) -> str:
        spec = self._profile.description.vision
        return digest(self._checkpoint.fingerprint(self._vision_names), spec and spec.numbers)

    @cached_property
    def decoder_weights(self) -> str:
        """With the adapter, if there is one."""
        description = self._profile.description
        weights = self._checkpoint.fingerprint(self._checkpoint.shapes.keys() - set(self._vision_names))
        # Frequencies are rounded because `pow` may differ in its last bit between systems.
        rotary = [f"{value:.6e}" for value in description.rotary.frequencies], description.rotary.axes
        return digest(weights, asdict(description.decoder), description.eps, rotary)


def readout_key(fitted_on: dict[str, str]) -> str:
    """A store keeps one readout for each."""
    return digest(fitted_on)
