"""What decoding an image takes, and how much of it one process holds at once."""

import ctypes
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Protocol
from weakref import WeakKeyDictionary

from PIL import ExifTags, Image, JpegImagePlugin, TiffImagePlugin

from . import jpeg

_Tag = ExifTags.Base

_BYTES_AT_ONCE = 256 << 20
_NEGLIGIBLE_BYTES = 32 << 20  # so that a thumbnail neither waits for a poster nor displaces it
_NARROW_MODES = {"1": 1, "L": 1, "P": 1, "I;16": 2, "I;16B": 2}  # Pillow gives any other four bytes a pixel
_BYTES_PER_ROW = 8  # Pillow's pointer to it
_BYTES_PER_COLUMN = 32  # the decoder's rows, and the copies of a strip, which is never less than a row


def decoding_bytes(image: Image.Image, data: bytes) -> int:
    """The peak while this frame of the file is decoded, judged from its header."""
    whole = image.width * image.height * _bytes_per_pixel(image, data)
    return math.ceil(whole) + _BYTES_PER_ROW * image.height + _BYTES_PER_COLUMN * image.width


def _bytes_per_pixel(image: Image.Image, data: bytes) -> float:
    bands = len(image.getbands())
    stored = _NARROW_MODES.get(image.mode, 4)
    if image.format == "WEBP":
        return stored + 14  # the decoder's two canvases, a copy in bytes, and the planes of its transparency
    if image.format == "AVIF":
        return stored + 3 * bands + 2  # planes of up to 16 bits, a copy in bytes, and the codec's own
    if image.format == "HEIF":
        return (2 * bands + 2) * (1.5 if image.info.get("bit_depth", 8) > 8 else 1)
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        return stored + jpeg.coefficient_bytes(image, data)
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        is_turned = image.tag_v2.get(_Tag.Orientation, 1) != 1  # Pillow then makes an upright copy
        return stored + max(_strip_bytes(image), stored if is_turned else 0)
    return stored


def _strip_bytes(image: TiffImagePlugin.TiffImageFile) -> float:
    """For each pixel of the image. libtiff decodes a strip or a tile at a time, and one may be the whole image."""
    tags = image.tag_v2
    height = tags[_Tag.ImageLength]
    strip = tags[_Tag.ImageWidth] * min(tags.get(_Tag.RowsPerStrip, height), height)
    tile = tags.get(_Tag.TileWidth, 0) * tags.get(_Tag.TileLength, 0)
    sample_bits = max(tags.get(_Tag.BitsPerSample, (1,)))
    bands = len(image.getbands())
    samples = bands if bands < 3 else 4  # YCbCr is read as RGBA
    return float((tile or strip) * samples * sample_bits / 8 / (image.width * image.height))


class Holder(Protocol):
    def release(self) -> None:
        """Lets go of what it has decoded."""


class _Budget:
    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._used = 0
        self._idle: WeakKeyDictionary[Holder, int] = WeakKeyDictionary()  # the longest idle first

    @contextmanager
    def holding(self, holder: Holder, size: int) -> Iterator[None]:
        """One that is over the budget goes alone. Afterwards it keeps its pixels until another needs the room."""
        if size <= _NEGLIGIBLE_BYTES:
            size = 0
        with self._changed:
            self._changed.wait_for(lambda: not size or not self._used or self._used + size <= _BYTES_AT_ONCE)
            is_new = self._idle.pop(holder, None) is None
            self._used += size
            if size:
                self._make_room()
        try:
            if size and is_new:
                _return_freed_memory()
            yield
        finally:
            with self._changed:
                self._used -= size
                if size:
                    self._idle[holder] = size
                self._changed.notify_all()

    def _make_room(self) -> None:
        for holder in list(self._idle):
            if self._used + sum(self._idle.values()) > _BYTES_AT_ONCE:
                del self._idle[holder]
                holder.release()


def _return_freed_memory() -> None:
    """glibc keeps what a thread has freed for that thread, so each would otherwise hold an image's worth."""
    with suppress(OSError, AttributeError):
        _libc().malloc_trim(0)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL("libc.so.6")


holding = _Budget().holding
