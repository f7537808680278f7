"""Pixels cut into patches, ordered so that those of one visual token are adjacent. Render workers run this."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..documents.geometry import PageFormat
from ..documents.plan import Sheet, draw_sheets
from ..documents.source import Source
from .description import Patching


class Pixels(NamedTuple):
    """A sheet, cut for the tower."""

    patches: NDArray[np.uint8]  # [tiles * rows * columns, merge * merge, patch * patch, 3 channels or 1 for grey]
    rows: int  # of visual tokens in a tile
    columns: int
    detail: NDArray[np.float32]  # how much each visual token's pixels vary: 0 for blank paper


def draw_patches(source: Source, sheets: Sequence[Sheet], page_format: PageFormat, spec: Patching) -> list[Pixels]:
    """Rendered text is grey, and so travels in a third of the bytes."""
    images = draw_sheets(source, sheets, page_format)
    return [
        cut_patches(image if sheet.start is None else image.getchannel("G"), spec, page_format.tile)
        for sheet, image in zip(sheets, images, strict=True)
    ]


def cut_patches(image: Image.Image, spec: Patching, tile: int | None) -> Pixels:
    patch, merge, channels = spec.patch, spec.merge, len(image.getbands())
    width, height = (tile, tile) if tile else image.size
    rows = height // (patch * merge)
    columns = width // (patch * merge)
    tiles = np.asarray(image).reshape(-1, height, image.width // width, width, channels)
    seen = tiles[:, : rows * merge * patch, :, : columns * merge * patch]  # a tile may not be whole patches
    grid = seen.reshape(len(tiles), rows, merge, patch, -1, columns, merge, patch * channels)
    patches = grid.transpose(0, 4, 1, 5, 2, 6, 3, 7).reshape(-1, merge**2, patch**2, channels)
    green = patches[..., channels // 2].reshape(len(patches), -1)
    return Pixels(patches, rows, columns, green.std(axis=1, dtype=np.float32))


def tile_grids(sheets: Sequence[Pixels]) -> list[tuple[int, int]]:
    return [(s.rows, s.columns) for s in sheets for _ in range(len(s.patches) // (s.rows * s.columns))]


def joined(sheets: Sequence[Pixels]) -> NDArray[np.uint8]:
    """Their patches end to end, in grey if all are."""
    channels = max(sheet.patches.shape[-1] for sheet in sheets)
    return np.concatenate([np.broadcast_to(sheet.patches, (*sheet.patches.shape[:-1], channels)) for sheet in sheets])
