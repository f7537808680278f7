"""A checked checkpoint on a device, and the fingerprints that key whatever is derived from it."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property

from torch import Tensor

from skimrank_kernels import TRITON
from skimrank_kernels.sequences import LONG_FROM

from ..base.devices import choose_placement
from ..base.hashing import digest
from ..settings import Settings
from . import layer, library_tower, vision
from .checkpoint import Checkpoint
from .decoder import Decoder
from .description import LibraryVision
from .patches import Pixels
from .profile import load_profile
from .prompts import Prompter


class Model:
    def __init__(self, settings: Settings) -> None:
        self.placement = choose_placement(settings.device, settings.dtype, settings.fp8)
        self.profile = profile = load_profile(settings)
        self.description = description = profile.description
        self.prompter = Prompter(profile)
        self.checkpoint = Checkpoint(profile.files, profile.adapter_files, description.renames, self.placement.device)
        if isinstance(description.vision, LibraryVision):
            self._vision_names = {name for name in self.checkpoint.shapes if name.startswith(library_tower.PREFIX)}
        else:
            self._vision_names = set(vision.tensor_names(description.vision))
        self.checkpoint.require([*self._vision_names, *layer.tensor_names(description)], [layer.OUTPUT_HEAD])
        self.decoder = Decoder(description, self.checkpoint, self.placement)

    @property
    def warm_up_lengths(self) -> tuple[int, ...]:
        """Sequences of these lengths, each in a batch of its own, need every tiling of the attention kernel."""
        return (16, LONG_FROM) if self.decoder.ops is TRITON else (16,)

    @cached_property
    def tower(self) -> Callable[[Sequence[Pixels]], Tensor]:
        """Never loaded by a process that finds every document stored."""
        spec = self.description.vision
        if isinstance(spec, LibraryVision):
            return library_tower.LibraryTower(spec, self.checkpoint, self.placement)
        return vision.Tower(spec, self.checkpoint, self.placement)

    @cached_property
    def vision_fingerprint(self) -> str:
        return digest(self.checkpoint.fingerprint(self._vision_names), self.description.vision.numbers)

    @cached_property
    def decoder_fingerprint(self) -> str:
        """With the adapter, if there is one."""
        description, names = self.description, self.checkpoint.shapes.keys() - self._vision_names
        # Frequencies are rounded because `pow` may differ in its last bit between systems.
        rotary = [f"{value:.6e}" for value in description.rotary.frequencies], description.rotary.axes
        return digest(self.checkpoint.fingerprint(names), asdict(description.decoder), description.eps, rotary)
