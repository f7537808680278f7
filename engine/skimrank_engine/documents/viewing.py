"""Pixels as a viewer shows them: upright, square, in sRGB, and over a backdrop that hides none of them."""

import io
import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageOps

_Tag = ExifTags.Base
_SIDEWAYS = (5, 6, 7, 8)

WHITE = 255
_BACKDROPS = (WHITE, 0, 128)
_LEAST_CONTRAST = 64
_JUDGED_PIXELS = 4 << 20

# Below it nobody sees a difference, as in a fine fax of 204 x 196 dpi. Above it the tag is junk.
_LEAST_STRETCH = 1.05
_MOST_STRETCH = 4.5


class Tones(NamedTuple):
    """How pixels are shown, as far as that depends on the whole image."""

    backdrop: int = WHITE
    white: float | None = None  # of a deep grey
    inverted: bool = False


def tones_of(image: Image.Image) -> Tones:
    image.load()
    if image.mode.startswith(("I", "F")):
        inverted, twelve_bits = _deep_grey_tags(image)
        return Tones(white=4095 if twelve_bits else _deep_white(image), inverted=inverted)
    return Tones(_backdrop(image) if image.has_transparency_data else WHITE)


def as_viewed(image: Image.Image, tones: Tones | None = None) -> Image.Image:
    """In RGB, with as many pixels as before: `viewed_size` is the shape to give them. A part needs `tones`."""
    tones = tones or tones_of(image)
    upright = ImageOps.exif_transpose(image)
    if tones.white:
        upright = _to_eight_bits(upright, tones.white, tones.inverted)
    colours = _to_srgb(upright)
    if not upright.has_transparency_data:
        return colours
    alpha = upright.convert("RGBA").getchannel("A")
    return Image.composite(colours, Image.new("RGB", upright.size, (tones.backdrop,) * 3), alpha)


def viewed_size(image: Image.Image) -> tuple[float, float]:
    # Pillow already reports a TIFF's size upright.
    sideways = image.format != "TIFF" and image.getexif().get(_Tag.Orientation) in _SIDEWAYS
    width, height = image.size[::-1] if sideways else image.size
    stretch = pixel_height(image)
    return (width, height * stretch) if stretch >= 1 else (width / stretch, height)


def pixel_height(image: Image.Image) -> float:
    """In pixel widths, once the image is upright."""
    if image.format == "TIFF":
        density = _tiff_tag(image, _Tag.XResolution), _tiff_tag(image, _Tag.YResolution)
        # Loading turns the pixels and removes the orientation, which then shows only in the size.
        stored = _tiff_tag(image, _Tag.ImageWidth), _tiff_tag(image, _Tag.ImageLength)
        sideways = _tiff_tag(image, _Tag.Orientation) in _SIDEWAYS or stored != image.size == stored[::-1]
    else:
        density = image.info.get("jfif_density") or image.info.get("aspect") or image.info.get("dpi", (1, 1))
        sideways = image.getexif().get(_Tag.Orientation) in _SIDEWAYS
    with suppress(TypeError, ValueError, ZeroDivisionError):
        across, down = map(float, density[::-1] if sideways else density)
        if _LEAST_STRETCH < max(across / down, down / across) < _MOST_STRETCH:
            return across / down
    return 1


def treatment(image: Image.Image) -> list[object]:
    """Whatever `as_viewed` does beyond showing plain values over white. It belongs in a sheet's key."""
    if image.mode.startswith(("I", "F")):
        tags = _deep_grey_tags(image)
        return list(tags) if any(tags) else []
    backdrop = tones_of(image).backdrop if image.has_transparency_data else WHITE
    return [] if backdrop == WHITE else [backdrop]


def _tiff_tag(image: Image.Image, tag: int) -> Any:
    return getattr(image, "tag_v2", {}).get(tag)


def _backdrop(image: Image.Image) -> int:
    """The first grey against which the image's shapes can be made out."""
    step = math.ceil(math.sqrt(image.width * image.height / _JUDGED_PIXELS))
    size = math.ceil(image.width / step), math.ceil(image.height / step)
    sample = image.resize(size, Image.Resampling.NEAREST).convert("RGBA")
    alpha = np.asarray(sample.getchannel("A"))
    ink = alpha > alpha.max() // 2
    if ink.all():
        return WHITE
    brightness = np.asarray(sample.convert("L"), np.int16)
    return next((grey for grey in _BACKDROPS if not _hides(ink, abs(brightness - grey) < _LEAST_CONTRAST)), WHITE)


def _hides(ink: NDArray[np.bool_], faint: NDArray[np.bool_]) -> bool:
    """Whether outlines that matter are lost. A white card loses two edges in a row of pixels, and lettering many."""
    seen = lost = lettering = 0
    for shapes, blending in ((ink, ink & faint), (ink.T, (ink & faint).T)):
        seen += np.diff(shapes & ~blending).sum()
        lost_by_row = (np.diff(shapes) & np.diff(blending)).sum(axis=1)
        lost += lost_by_row.sum()
        lettering += (lost_by_row - 2).clip(0).sum()
    return bool(lettering > seen / 10 or (lost and not seen))


def _deep_grey_tags(image: Image.Image) -> tuple[bool, bool]:
    """Whether 0 is white, and whether 4095 is the top. Pillow applies neither to more than eight bits."""
    return _tiff_tag(image, _Tag.PhotometricInterpretation) == 0, _tiff_tag(image, _Tag.BitsPerSample) == (12,)


def _deep_values(image: Image.Image) -> NDArray[np.float32]:
    return np.nan_to_num(np.asarray(image, np.float32))


def _deep_white(image: Image.Image) -> float:
    if image.mode.startswith("I;16"):
        return 65535
    step = max(_JUDGED_PIXELS // image.width, 1)
    strips = (image.crop((0, top, image.width, min(top + step, image.height))) for top in range(0, image.height, step))
    brightest = max(_deep_values(strip).max() for strip in strips)
    ranges = [1, 255, 65535] if image.mode == "F" else [255, 65535]
    return next((top for top in ranges if brightest <= top), brightest)


def _to_eight_bits(image: Image.Image, white: float, inverted: bool) -> Image.Image:
    """`convert` would clip deep greys at 255 instead of scaling them."""
    values = _deep_values(image)
    grey = (values.clip(0) * (255 / white)).round().astype(np.uint8)
    return Image.fromarray(255 - grey if inverted else grey)


def _to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode not in ("RGB", "CMYK", "L"):
        image = image.convert("RGBA").convert("RGB")
    if profile:
        # Viewers ignore a profile that is damaged or is for another colour space.
        with suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    return image.convert("RGB")
