"""Telling a JPEG that lacks only its end marker from one that was cut short, which libjpeg would pad with grey."""

import io
import re

from PIL import Image

_MARKER = re.compile(rb"\xff([^\x00\xd0-\xd8\xff])")
_START_OF_SCAN = b"\xda"
_END = b"\xff\xd9"
_COEFFICIENTS = 64


def without_end_marker(data: bytes) -> Image.Image | None:
    """The decoded image, if the file holds all of it: then no bytes that follow can change a pixel."""
    data = data.removesuffix(_END[:1])
    scans = _scan_headers(data)
    # One scan is decoded as it comes, and fails if rows are missing. Several are decoded once the marker is read.
    end = _END if len(scans) > 1 else b""
    first, second = (Image.open(io.BytesIO(data + filler * 16 + end), formats=["JPEG"]) for filler in (b"\0", b"\xb6"))
    if sum(map(_finished_coefficients, scans)) < _COEFFICIENTS * len(first.getbands()):
        return None
    return first if first.tobytes() == second.tobytes() else None


def _scan_headers(data: bytes) -> list[bytes]:
    headers = []
    position = 0
    while marker := _MARKER.search(data, position):
        length = int.from_bytes(data[marker.end() : marker.end() + 2])
        position = marker.end() + length
        if marker[1] == _START_OF_SCAN and position < len(data):
            headers.append(data[marker.end() + 2 : position])
    return headers


def _finished_coefficients(header: bytes) -> int:
    """How many of a block's coefficients, over all components, get their lowest bit from this scan."""
    components = header[0]
    first, last, bits = header[-3:]
    return 0 if bits & 0x0F else components * (last - first + 1)
