"""Image files: opening them, finding their pages, and making one of a caller's image."""

import io
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from ..base.extras import require
from ..errors import SkimrankError, blame
from . import image_memory, jpeg, large_images, viewing
from .geometry import View

CheckLimit: TypeAlias = Callable[[Literal["bytes", "pages", "pixels", "decoding_bytes"], int], None]

# Pillow knows more formats, but some of them run outside programs on the file.
FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "GIF", "BMP", "PPM", "AVIF")
_PILLOW_SUFFIXES = ".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".webp", ".gif", ".bmp", ".ppm", ".pgm", ".avif"
SUFFIXES = (*_PILLOW_SUFFIXES, ".heic", ".heif", ".hif")

_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_THUMBNAIL_OR_MASK = 0b101  # in a TIFF frame's NewSubfileType
_VIEWING_BYTES_PER_PIXEL = 12  # three copies


class Page(NamedTuple):
    frame: int
    size: tuple[float, float]  # upright, in square pixels
    treatment: list[object]


@contextmanager
def decoding() -> Iterator[None]:
    # Pillow's plugins report damage with nearly any exception type.
    try:
        yield
    except SkimrankError:
        raise
    except Exception:
        with blame("unreadable image", Exception):
            raise


def open_image(data: bytes) -> Image.Image:
    """Reads the header only."""
    with decoding():
        try:
            return Image.open(io.BytesIO(data), formats=FORMATS)
        except UnidentifiedImageError as error:
            if data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS:
                return _open_heif(data)
            raise SkimrankError(f"not a PDF, nor an image in one of {', '.join(FORMATS)}, HEIC") from error


def _open_heif(data: bytes) -> Image.Image:
    with blame("a HEIC photo needs a decoder", SkimrankError):
        require("heic", "pillow_heif")
    from pillow_heif import HeifImageFile

    # Its opener stays unregistered, which would change what the caller's own `Image.open` accepts.
    Image.register_mime(HeifImageFile.format, "image/heif")
    return HeifImageFile(io.BytesIO(data))  # type: ignore[no-untyped-call]


class ImageFile:
    """It keeps its place among the frames, and the last one decoded, so that no work is done twice."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._measures: dict[int, tuple[int, int]] = {}
        self.release()

    def release(self) -> None:
        self._image: Image.Image | None = None  # even unread, a WebP holds two canvases
        self._decoded: dict[int, Image.Image] = {}  # a large frame as it was stored, any other as it is viewed

    def pages(self, check_limit: CheckLimit) -> Iterator[Page]:
        """A TIFF's frames, but for thumbnails and masks. Other formats' frames are animation or thumbnails."""
        with decoding():
            first_has_profile = "icc_profile" in self._turn_to(0).info
            for frame in self._page_frames(check_limit):
                pixels, needed = self._measure(frame)
                check_limit("pixels", pixels)
                check_limit("decoding_bytes", needed)
                # Transparency is judged from the pixels, and a PNG's tags may follow them.
                with image_memory.holding(self, needed):
                    page = self._page(frame, first_has_profile)
                yield page

    def page_count(self) -> int:
        """Of a file that `pages` has accepted. It decodes no pixels."""
        with decoding():
            return len(self._page_frames(lambda *_: None))

    def draw(self, frame: int, view: View) -> Image.Image:
        with decoding():
            pixels, needed = self._measure(frame)
            if pixels > large_images.LARGE_PIXELS:
                with image_memory.holding(self, needed):
                    return large_images.draw(self._kept(frame, self._loaded), view)
            with image_memory.holding(self, needed + _VIEWING_BYTES_PER_PIXEL * pixels):
                whole = self._kept(frame, self.viewed)
                left, top, right, bottom = view.box or (0, 0, 1, 1)
                region = left * whole.width, top * whole.height, right * whole.width, bottom * whole.height
                return whole.resize(view.size, Image.Resampling.BICUBIC, region)

    def viewed(self, frame: int) -> Image.Image:
        return viewing.as_viewed(self._loaded(frame))

    def stretched(self, frame: int) -> tuple[Image.Image, float]:
        return self.viewed(frame), viewing.pixel_height(self._turn_to(frame))

    def _measure(self, frame: int) -> tuple[int, int]:
        """Its pixels, and the bytes that decoding them takes."""
        if frame not in self._measures:
            image = self._turn_to(frame)
            needed = image_memory.decoding_bytes(image, self._data)
            self._measures[frame] = image.width * image.height, needed
        return self._measures[frame]

    def _page(self, frame: int, first_has_profile: bool) -> Page:
        image = self._turn_to(frame)
        size = viewing.viewed_size(image)
        treatment = viewing.treatment(image)
        if first_has_profile and "icc_profile" not in image.info:
            treatment.append("no profile")
        return Page(frame, size, treatment)

    def _kept(self, frame: int, decode: Callable[[int], Image.Image]) -> Image.Image:
        if frame not in self._decoded:
            self._decoded.clear()
            self._decoded[frame] = decode(frame)
        return self._decoded[frame]

    def _loaded(self, frame: int) -> Image.Image:
        image = self._turn_to(frame)
        if image.format != "TIFF":
            self._image = None  # it has no more pages to give, and its raw pixels must not be kept too
        try:
            image.load()
        except OSError as error:
            # After a failure Pillow may call the frame loaded.
            self.release()
            image.close()
            traceback.clear_frames(error.__traceback__)  # they hold the decoder, and it holds the pixels
            if image.format == "JPEG" and (whole := jpeg.without_end_marker(self._data)):
                return whole
            raise
        return image

    def _page_frames(self, check_limit: CheckLimit) -> list[int]:
        if not isinstance(image := self._turn_to(0), TiffImagePlugin.TiffImageFile):
            return [0]
        check_limit("pages", image.n_frames)
        frames = []
        for frame in range(image.n_frames):
            image.seek(frame)
            if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _THUMBNAIL_OR_MASK:
                frames.append(frame)
        return frames or list(range(image.n_frames))

    def _turn_to(self, frame: int) -> Image.Image:
        image = self._image = self._image or open_image(self._data)
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            image.seek(frame)
            # Pillow leaves an earlier frame's profile in place.
            if TiffImagePlugin.ICCPROFILE not in image.tag_v2:
                image.info.pop("icc_profile", None)
        return image


def file_bytes(image: Image.Image, check_limit: CheckLimit) -> bytes:
    """An image that a caller has opened or made, as a file that can be hashed and stored. It stays on its frame."""
    check_limit("pixels", image.width * image.height)
    with decoding():
        if image.format == "TIFF" and getattr(image, "is_animated", False):
            return _all_frames(image, check_limit)
        try:
            viewed = viewing.as_viewed(image)
        except OSError:
            if image.format != "JPEG":
                raise
            return _opened_file(image, check_limit)  # it may lack only its end marker
        if (stretch := viewing.pixel_height(image)) != 1:
            return _as_tiff([(viewed, stretch)], check_limit)
        raw = io.BytesIO()
        viewed.save(raw, "PPM")
        return raw.getvalue()


def _all_frames(image: Image.Image, check_limit: CheckLimit) -> bytes:
    """The TIFF itself, unless the caller has changed the frame that it is on."""
    data = _opened_file(image, check_limit)
    file = ImageFile(data)
    pages = list(file.pages(check_limit))
    current = viewing.as_viewed(image)
    saved = file.viewed(image.tell())
    if current.size == saved.size and current.tobytes() == saved.tobytes():
        return data
    frames = (
        (current, viewing.pixel_height(image)) if page.frame == image.tell() else file.stretched(page.frame)
        for page in pages
    )
    return _as_tiff(frames, check_limit)


def _opened_file(image: Image.Image, check_limit: CheckLimit) -> bytes:
    # Once a frame is loaded, only `_fp` holds the file.
    stream = getattr(image, "fp", None) or getattr(image, "_fp", None)
    try:
        position = stream.tell()  # type: ignore[union-attr]
    except (AttributeError, ValueError):
        if not (name := getattr(image, "filename", "")):
            raise SkimrankError("the image's file is closed; pass its bytes, or `image.copy()` for one page") from None
        check_limit("bytes", Path(name).stat().st_size)
        return Path(name).read_bytes()
    assert stream
    try:
        stream.seek(0, io.SEEK_END)
        check_limit("bytes", stream.tell())
        stream.seek(0)
        return bytes(stream.read())
    finally:
        stream.seek(position)


def _as_tiff(frames: Iterable[tuple[Image.Image, float]], check_limit: CheckLimit) -> bytes:
    """Each frame comes with the height of its pixels."""
    raw = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(raw) as writer:
        for viewed, stretch in frames:
            viewed.save(writer, "TIFF", dpi=(stretch, 1), compression="tiff_adobe_deflate", icc_profile=None)
            writer.newFrame()
            check_limit("bytes", raw.tell())
    return raw.getvalue()
