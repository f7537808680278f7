"""transformers' own vision tower, for the families whose tower is not a plain vision transformer."""

from collections.abc import Sequence
from importlib import import_module

import torch
from torch import Tensor

from ..base.devices import Placement
from ..errors import blame
from .checkpoint import Checkpoint
from .description import LibraryVision
from .patches import Pixels, tile_grids
from .tower_input import normalised

PREFIX = "model.visual."


class LibraryTower:
    def __init__(self, spec: LibraryVision, checkpoint: Checkpoint, placement: Placement) -> None:
        from transformers import AutoConfig

        self._spec, self._placement = spec, placement
        config = AutoConfig.from_pretrained(checkpoint.files.folder, trust_remote_code=False).vision_config
        module, _, name = spec.implementation.rpartition(".")
        with placement.device:
            self._tower = getattr(import_module(module), name)._from_config(config, dtype=placement.dtype).eval()
        weights = {name.removeprefix(PREFIX): checkpoint[name] for name in checkpoint.shapes if name.startswith(PREFIX)}
        with blame(checkpoint.files.name, RuntimeError):
            self._tower.load_state_dict(weights)
        self._frames = config.temporal_patch_size

    def __call__(self, sheets: Sequence[Pixels]) -> Tensor:
        """[1, visual tokens, decoder hidden], the sheets end to end."""
        spec, placement = self._spec, self._placement
        by_channel = normalised(sheets, spec, placement).view(-1, spec.patch**2, 3).transpose(1, 2)
        pixels = by_channel[:, :, None].expand(-1, -1, self._frames, -1).flatten(1)
        grids = torch.tensor([(1, rows * spec.merge, columns * spec.merge) for rows, columns in tile_grids(sheets)])
        features: Tensor = self._tower(pixels, grid_thw=grids.to(placement.device)).pooler_output
        return features[None]
