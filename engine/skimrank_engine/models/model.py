"""A checked checkpoint on a device."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

from torch import Tensor

from skimrank_kernels import TRITON
from skimrank_kernels.sequences import LONG_FROM

from ..base.devices import choose_placement
from ..base.numerics import Numerics, choose_numerics
from ..settings import Settings
from . import layer, library_tower, rehearsal, vision
from .checkpoint import Checkpoint
from .decoder import Decoder
from .description import LibraryVision
from .identity import Identity
from .patches import Pixels
from .profile import load_profile
from .prompts import Prompter
from .score_head import ScoreHead, check_head, head_names, read_head


class Model:
    def __init__(self, settings: Settings) -> None:
        self.placement = choose_placement(settings.device, settings.dtype)
        self.numerics = choose_numerics(settings, self.placement)
        self.profile = profile = load_profile(settings)
        self.description = description = profile.description
        self.prompter = Prompter(profile)
        self.checkpoint = Checkpoint(profile.files, profile.adapter_files, description, self.placement.device)
        vision_names = self._vision_names()
        required, optional = head_names(description)
        self.checkpoint.require([*vision_names, *layer.tensor_names(description), *required], optional)
        check_head(description, self.checkpoint, self.prompter.answers)
        self.decoder = self._new_decoder(self.numerics)
        self.identity = Identity(profile, self.prompter, self.numerics, self.checkpoint, vision_names)

    @property
    def warm_up_lengths(self) -> tuple[int, ...]:
        """Sequences of these lengths, each in a batch of its own, need every tiling of the attention kernel."""
        return (16, LONG_FROM) if self.decoder.ops is TRITON else (16,)

    @cached_property
    def tower(self) -> Callable[[Sequence[Pixels]], Tensor]:
        """Never loaded by a process that finds every document stored."""
        spec = self.description.tower
        if isinstance(spec, LibraryVision):
            return library_tower.LibraryTower(spec, self.checkpoint, self.placement)
        return vision.Tower(spec, self.checkpoint, self.placement, self.numerics)

    @cached_property
    def in_int8(self) -> "Model":
        """The same, with a decoder of its own in int8 products, unless this one already multiplies in eight bits."""
        view = copy(self)
        if self.numerics.products == "plain":
            view.decoder = self._new_decoder(replace(self.numerics, products="int8"))
        return view

    @cached_property
    def score_head(self) -> ScoreHead:
        return read_head(self.description, self.checkpoint, self.prompter.answers, self.prompter.style.scale)

    def margin_weights(self) -> Tensor:
        """The readout weights that give the model's own score, if its head is a dot product."""
        return self.score_head.weights

    def _vision_names(self) -> set[str]:
        spec = self.description.vision
        if isinstance(spec, LibraryVision):
            return {name for name in self.checkpoint.shapes if name.startswith(library_tower.PREFIX)}
        return set(vision.tensor_names(spec)) if spec else set()

    def _new_decoder(self, numerics: Numerics) -> Decoder:
        script = rehearsal.script(self.prompter) if numerics.products == "int8" else None
        return Decoder(self.description, self.checkpoint, self.placement, numerics, script)
