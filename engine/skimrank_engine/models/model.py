"""A checked checkpoint on a device, and the fingerprints that key whatever is derived from it."""

from dataclasses import asdict
from functools import cached_property

from ..devices import choose_placement
from ..hashing import digest
from ..settings import Settings
from . import decoder, vision
from .adapter import Adapter
from .checkpoint import Checkpoint
from .profile import load_profile
from .prompts import Prompter


class Model:
    def __init__(self, settings: Settings) -> None:
        self.placement = choose_placement(settings.device, settings.dtype)
        self.profile = profile = load_profile(settings)
        self.description = description = profile.description
        self.prompter = Prompter(profile)
        adapter = Adapter(profile.adapter_files) if profile.adapter_files else None
        self.checkpoint = Checkpoint(profile.files, adapter, self.placement.device)
        self._vision_names = set(vision.tensor_names(description.vision))
        self.checkpoint.require([*self._vision_names, *decoder.tensor_names(description)], [decoder.OUTPUT_HEAD])
        self.decoder = decoder.Decoder(description, self.checkpoint, self.placement)

    @cached_property
    def tower(self) -> vision.Tower:
        """Never loaded by a process that finds every document stored."""
        return vision.Tower(self.description.vision, self.checkpoint, self.placement)

    @cached_property
    def vision_fingerprint(self) -> str:
        spec = self.description.vision
        numbers = spec.heads, spec.eps, spec.mean, spec.std, [merger.after_block for merger in spec.mergers]
        return digest(self.checkpoint.fingerprint(self._vision_names), numbers)

    @cached_property
    def decoder_fingerprint(self) -> str:
        """With the adapter, if there is one."""
        description, names = self.description, self.checkpoint.shapes.keys() - self._vision_names
        # Frequencies are rounded because `pow` may differ in its last bit between systems.
        rotary = [f"{value:.6e}" for value in description.rotary.frequencies], description.rotary.axes
        return digest(self.checkpoint.fingerprint(names), asdict(description.decoder), description.eps, rotary)
