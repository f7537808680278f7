"""Drawing an image that is too large to copy: a strip at a time."""

import math

from PIL import ExifTags, Image

from . import viewing
from .geometry import View

LARGE_PIXELS = 8_000_000
_STRIP_PIXELS = 1_000_000
_BICUBIC = Image.Resampling.BICUBIC
_BICUBIC_REACH = 2  # in pixels of the coarser of the two images


def draw(image: Image.Image, view: View) -> Image.Image:
    """Rows are resized a strip at a time, and then columns: Pillow's own order for a whole image."""
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    width, height = image.size[::-1] if orientation in (5, 6, 7, 8) else image.size
    left, top, right, bottom = view.box or (0, 0, 1, 1)
    reach = math.ceil(_BICUBIC_REACH * max((bottom - top) * height / view.size[1], 1)) + 1
    first = max(int(top * height) - reach, 0)
    end = min(int(bottom * height) + reach, height)
    tones = viewing.tones_of(image)
    narrow = Image.new("RGB", (view.size[0], end - first))
    step = max(_STRIP_PIXELS // width, 1)
    for row in range(first, end, step):
        strip = viewing.as_viewed(_upright_rows(image, orientation, row, min(row + step, end)), tones)
        region = left * width, 0, right * width, strip.height
        narrow.paste(strip.resize((narrow.width, strip.height), _BICUBIC, region), (0, row - first))
    return narrow.resize(view.size, _BICUBIC, (0, top * height - first, narrow.width, bottom * height - first))


def _upright_rows(image: Image.Image, orientation: int | None, first: int, end: int) -> Image.Image:
    """The part that becomes these rows once it is turned. It keeps the image's orientation."""
    if orientation in (3, 4):
        return image.crop((0, image.height - end, image.width, image.height - first))
    if orientation in (5, 6):
        return image.crop((first, 0, end, image.height))
    if orientation in (7, 8):
        return image.crop((image.width - end, 0, image.width - first, image.height))
    return image.crop((0, first, image.width, end))
