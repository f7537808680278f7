"""A large image is drawn in strips, and gives the pixels that it would give whole."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from files import noise
from skimrank_engine.documents import large_images
from skimrank_engine.documents.geometry import View
from skimrank_engine.documents.images import ImageFile


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("mode", "kind"), [("RGB", "JPEG"), ("RGBA", "PNG"), ("P", "PNG"), ("CMYK", "TIFF"), ("F", "TIFF"), ("LA", "WEBP")]
)
def test_strips_give_the_same_pixels(monkeypatch, mode, kind, orientation):
    image = noise(96, 128).convert(mode)
    if mode.endswith("A"):
        image.putalpha(noise(96, 128, seed=1).convert("L"))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(file := io.BytesIO(), kind, exif=exif)
    views = View((40, 40), None), View((48, 12), (0, 0.25, 1, 0.5)), View((100, 200), (0.5, 0, 1, 1))
    whole = [ImageFile(file.getvalue()).draw(0, view) for view in views]
    monkeypatch.setattr(large_images, "LARGE_PIXELS", 0)
    monkeypatch.setattr(large_images, "_STRIP_PIXELS", 1_000)
    in_strips = ImageFile(file.getvalue())
    for view, want in zip(views, whole, strict=True):
        difference = abs(np.asarray(in_strips.draw(0, view), int) - np.asarray(want))
        # For a window Pillow may resize columns first, and it rounds between the two passes.
        assert difference.mean() <= (0.5 if view.box else 0)
