"""The sizes at which a model looks at pages."""

import math
from dataclasses import dataclass
from typing import TypeAlias

Size: TypeAlias = tuple[int, int]  # width, height
Box: TypeAlias = tuple[float, float, float, float]  # left, top, right, bottom, as shares of the page's sides


@dataclass(frozen=True)
class PageFormat:
    cell: int  # pixels along the side of one visual token
    text_side: int  # the width of a page of rendered text, and the most that its height can be
    min_pixels: int
    max_pixels: int
    tile: int | None = None  # for a model that reads only squares of this side
    font_size: float = 12.0  # points, at 96 DPI
    line_spacing: float = 1.0

    @property
    def font_pixels(self) -> float:
        return self.font_size * 96 / 72

    @property
    def line_height(self) -> int:
        return round(self.font_pixels * self.line_spacing)

    def canvas(self, size: Size) -> Size:
        """What content of this size is padded to."""
        unit = self.tile or self.cell
        return -(-size[0] // unit) * unit, -(-size[1] // unit) * unit

    def fit_image(self, width: float, height: float) -> Size:
        return self._fit_tiles(width, height, self.tile) if self.tile else self._fit_cells(width, height)

    def fit_page(self, width: float, height: float) -> Size:
        """A PDF page has no pixels of its own, so it takes the whole budget."""
        scale = 2 * math.sqrt(self.max_pixels / (width * height))
        return self.fit_image(width * scale, height * scale)

    def _fit_cells(self, width: float, height: float) -> Size:
        """Qwen's rule, carried on past the aspect ratio of 200 at which its processor gives up."""
        cell, sides = self.cell, (width, height)
        cells = [round(side / cell) for side in sides]
        if math.prod(cells) * cell**2 > self.max_pixels or width * height > 2 * self.max_pixels:
            shrink = math.sqrt(width * height / self.max_pixels)
            cells = [math.floor(side / shrink / cell) for side in sides]
        elif math.prod(cells) * cell**2 < self.min_pixels:
            grow = math.sqrt(self.min_pixels / (width * height))
            cells = [math.ceil(side * grow / cell) for side in sides]
        columns, rows = (min(max(count, 1), self.max_pixels // cell**2) for count in cells)
        return columns * cell, rows * cell

    def _fit_tiles(self, width: float, height: float, tile: int) -> Size:
        """The fewest tiles that shrink the image least. It is enlarged only to fill a single tile."""
        most = self.max_pixels // tile**2
        scale = max(min(columns * tile / width, most // columns * tile / height) for columns in range(1, most + 1))
        scale = min(scale, max(1, tile / max(width, height)))
        return max(1, round(width * scale)), max(1, round(height * scale))
