"""What a JPEG's scans tell: whether it is whole, and what decoding it takes."""

import io
import re
from collections.abc import Iterator

from PIL import Image, JpegImagePlugin

from ..base.hashing import digest

_MARKER = re.compile(rb"\xff([^\x00\xd0-\xd8\xff])")
_START_OF_SCAN = b"\xda"
_END = b"\xff\xd9"
_COEFFICIENTS = 64
_BYTES_PER_COEFFICIENT = 2
_ROWS_AT_ONCE = 32


def coefficient_bytes(image: JpegImagePlugin.JpegImageFile, data: bytes) -> float:
    """For each pixel. libjpeg keeps every coefficient of an image that comes in several scans."""
    samples = [across * down for _, across, down, _ in image.layer]
    first_scan = next(_scan_headers(data), b"")
    is_one_scan = not image.info.get("progressive") and first_scan[:1] == bytes([len(samples)])
    return 0 if is_one_scan else _BYTES_PER_COEFFICIENT * sum(samples) / max(samples)


def without_end_marker(data: bytes) -> Image.Image | None:
    """The decoded image, if the file holds all of it. libjpeg would pad one that was cut short with grey."""
    data = data.removesuffix(_END[:1])
    scans = list(_scan_headers(data))
    # One scan is decoded as it comes, and fails if rows are missing. Several are decoded once the marker is read.
    end = _END if len(scans) > 1 else b""

    def followed_by(filler: bytes) -> Image.Image:
        return Image.open(io.BytesIO(data + filler * 16 + end), formats=["JPEG"])

    image = followed_by(b"\0")
    if sum(map(_finished_coefficients, scans)) < _COEFFICIENTS * len(image.getbands()):
        return None
    # No bytes that follow a whole image can change a pixel. The two are decoded in turn, so only one is in memory.
    other = _pixel_digests(followed_by(b"\xb6"))
    return image if _pixel_digests(image) == other else None


def _pixel_digests(image: Image.Image) -> list[str]:
    tops = range(0, image.height, _ROWS_AT_ONCE)
    return [digest(image.crop((0, top, image.width, top + _ROWS_AT_ONCE)).tobytes()) for top in tops]


def _scan_headers(data: bytes) -> Iterator[bytes]:
    position = 0
    while marker := _MARKER.search(data, position):
        length = int.from_bytes(data[marker.end() : marker.end() + 2])
        position = marker.end() + length
        if marker[1] == _START_OF_SCAN and position < len(data):
            yield data[marker.end() + 2 : position]


def _finished_coefficients(header: bytes) -> int:
    """How many of a block's coefficients, over all components, get their lowest bit from this scan."""
    components = header[0]
    first, last, bits = header[-3:]
    return 0 if bits & 0x0F else components * (last - first + 1)
