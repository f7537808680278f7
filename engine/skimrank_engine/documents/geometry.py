"""The sizes at which a model looks at pages."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

Size: TypeAlias = tuple[int, int]  # width, height
Box: TypeAlias = tuple[float, float, float, float]  # left, top, right, bottom, as shares of the page's sides

# A page is cut into windows if it is longer than any paper, photo or phone screen, and they show it enough larger.
_LONGEST_WHOLE = 3
_LEAST_GAIN = 1.25
_OVERLAP = 1 / 8  # of a window, so that a line on the boundary of two is whole in one
_PIXELS_PER_POINT = 3  # a PDF's small print gains nothing from more


class View(NamedTuple):
    """A page or a window of it, and the size that it is drawn at."""

    size: Size
    box: Box | None = None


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

    def image_views(self, width: float, height: float) -> Iterator[View]:
        return self._views(width, height, self.fit_image(width, height))

    def page_views(self, width: float, height: float) -> Iterator[View]:
        return self._views(width * _PIXELS_PER_POINT, height * _PIXELS_PER_POINT, self.fit_page(width, height))

    def _views(self, width: float, height: float, whole: Size) -> Iterator[View]:
        """Windows span the short side and take the whole budget. They never enlarge the page."""
        short, long = sorted((width, height))
        unit = self.tile or self.cell
        units = self.max_pixels // unit**2
        across = min(short, math.isqrt(units) * unit)
        length = long * across / short  # of the page, at the windows' scale
        breadth = max(round(across), 1) if self.tile else max(round(across / unit), 1) * unit
        along = units // math.ceil(breadth / unit) * unit
        if long <= _LONGEST_WHOLE * short or length <= _LEAST_GAIN * max(*whole, along):
            yield View(whole)
            return
        steps = math.ceil((length - along) / (along * (1 - _OVERLAP)))
        for step in range(steps + 1):
            # On whole pixels, so that a window at the page's own scale is not blurred.
            offset = round((length - along) * step / steps)
            start = offset / length
            end = 1.0 if step == steps else min((offset + along) / length, 1.0)
            if height > width:
                yield View((breadth, along), (0.0, start, 1.0, end))
            else:
                yield View((along, breadth), (start, 0.0, end, 1.0))

    def _fit_cells(self, width: float, height: float) -> Size:
        """The rule of qwen-vl-utils, carried on past the aspect ratio of 200 at which it gives up."""
        cell = self.cell
        sides = (width, height)
        cells = [max(round(side / cell), 1) for side in sides]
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
