"""Images as a viewer shows them: upright, in sRGB, over white."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from ..errors import SkimrankError, blame

# Pillow knows more formats, but some of them run outside programs on the file.
FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "GIF", "BMP", "PPM", "AVIF")
SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".webp", ".gif", ".bmp", ".ppm", ".pgm", ".avif")


@contextmanager
def decoding() -> Iterator[None]:
    # Pillow's plugins report damage with nearly any exception type.
    with blame("unreadable image", Exception):
        yield


def open_image(data: bytes) -> Image.Image:
    """Reads the header only."""
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError as error:
        raise SkimrankError(f"not a PDF, nor an image in one of {', '.join(FORMATS)}") from error
    except Exception:
        with decoding():
            raise


def file_bytes(image: Image.Image, check_limit: Callable[[Literal["pages", "pixels"], int], None]) -> bytes:
    """An image that a caller has opened or made, as a file that can be hashed and stored."""
    check_limit("pixels", image.width * image.height)
    raw = io.BytesIO()
    with decoding():
        as_viewed(image).save(raw, "PPM")
    return raw.getvalue()


def page_count(image: Image.Image) -> int:
    """A TIFF's frames are pages. Other formats' are animation or thumbnails."""
    with decoding():
        return getattr(image, "n_frames", 1) if image.format == "TIFF" else 1


def turn_to(image: Image.Image, page: int) -> Image.Image:
    with decoding():
        image.seek(page)
    return image


def viewed_size(image: Image.Image) -> tuple[int, int]:
    with decoding():
        # Pillow already reports a TIFF's size upright.
        sideways = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (image.height, image.width) if sideways else image.size


def as_viewed(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    colours = _to_srgb(image)
    return colours if alpha is None else Image.composite(colours, Image.new("RGB", image.size, "white"), alpha)


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """`convert` would clip deep greys at 255 instead of scaling them."""
    values = np.nan_to_num(np.asarray(image, np.float32))
    ranges = [65535] if image.mode.startswith("I;16") else [1, 255, 65535] if image.mode == "F" else [255, 65535]
    brightest = values.max()
    white = next((top for top in ranges if brightest <= top), brightest)
    return Image.fromarray((values.clip(0) * (255 / white)).round().astype(np.uint8))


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
