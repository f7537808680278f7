"""Pixels cut into patches, ordered so that those of one visual token are adjacent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ..base.devices import Placement
from .description import Patching


class Pixels(NamedTuple):
    """A sheet, cut for the tower."""

    patches: NDArray[np.uint8]  # [tiles * rows * columns, merge * merge, patch * patch * 3]
    rows: int  # of visual tokens in a tile
    columns: int

    @property
    def detail(self) -> NDArray[np.float32]:
        """How much each visual token's pixels vary: 0 for blank paper."""
        green = self.patches.reshape(len(self.patches), -1)[:, 1::3]
        return np.asarray(green.std(axis=1, dtype=np.float32))


def cut_patches(image: Image.Image, spec: Patching, tile: int | None) -> Pixels:
    patch, merge = spec.patch, spec.merge
    width, height = (tile, tile) if tile else image.size
    rows, columns = height // (patch * merge), width // (patch * merge)
    grid = np.asarray(image).reshape(-1, rows, merge, patch, image.width // width, columns, merge, patch * 3)
    return Pixels(grid.transpose(0, 4, 1, 5, 2, 6, 3, 7).reshape(-1, merge**2, patch**2 * 3), rows, columns)


def tile_grids(sheets: Sequence[Pixels]) -> list[tuple[int, int]]:
    return [(s.rows, s.columns) for s in sheets for _ in range(len(s.patches) // (s.rows * s.columns))]


def normalised(sheets: Sequence[Pixels], spec: Patching, placement: Placement) -> Tensor:
    """The sheets' patches end to end. They cross the bus as bytes."""
    patches = placement.upload(torch.from_numpy(np.concatenate([sheet.patches for sheet in sheets])))
    mean, std = placement.upload(255 * torch.tensor([spec.mean, spec.std], dtype=torch.float32))
    return torch.div(patches.view(-1, 3) - mean, std).to(placement.dtype).view(patches.shape)
