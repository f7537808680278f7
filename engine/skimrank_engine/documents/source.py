"""What a user hands over, read into bytes that can be hashed and stored."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from PIL import Image

from ..base.hashing import digest
from ..errors import SkimrankError, blame, printable
from . import images
from .text import DEFAULT_ENCODING, decoding, well_formed

Element: TypeAlias = str | os.PathLike[str] | bytes | Image.Image

TEXT_SUFFIXES = frozenset({".txt", ".md"})
BINARY_SUFFIXES = frozenset({".pdf", *images.SUFFIXES})


@dataclass(frozen=True)
class EncodedFile:
    """The path of a text file that is not in UTF-8."""

    path: Path
    encoding: str

    def __fspath__(self) -> str:
        return str(self.path)


def file_in(path: Path, encoding: str) -> Path | EncodedFile:
    is_plain = encoding == DEFAULT_ENCODING or path.suffix.lower() in BINARY_SUFFIXES
    return path if is_plain else EncodedFile(path, encoding)


@dataclass(frozen=True)
class Limits:
    """The most that one document may hold. Each is checked before anything is decoded."""

    bytes: int = 256 << 20
    characters: int = 4_000_000
    pages: int = 2_000
    pixels: int = 80_000_000
    decoding_bytes: int | None = None  # the memory that an image's decoder takes, which differs by format

    def check(self, what: Literal["bytes", "characters", "pages", "pixels", "decoding_bytes"], amount: int) -> None:
        limit = getattr(self, what)
        if limit is None or amount <= limit:
            return
        if what == "decoding_bytes":
            raise SkimrankError(
                f"decoding the image takes {amount:,} bytes, which is over the limit of {limit:,}; "
                "make it smaller, or save it as a PNG or a baseline JPEG"
            )
        raise SkimrankError(f"{amount:,} {what} is over the limit of {limit:,}")


class Item(NamedTuple):
    kind: Literal["text", "pdf", "image"]
    data: bytes

    @property
    def text(self) -> str:
        return self.data.decode()


@dataclass(frozen=True)
class Source:
    items: tuple[Item, ...]
    name: str | None = field(default=None, compare=False)  # for error messages, if it was read in another process

    @cached_property
    def key(self) -> str:
        return digest(*(value for item in self.items for value in item))

    @property
    def size(self) -> int:
        return sum(len(item.data) for item in self.items)


Document: TypeAlias = Element | list[Element] | tuple[Element, ...] | Source


def document_name(document: Document, otherwise: str) -> str:
    if isinstance(document, Source):
        return document.name or otherwise
    return printable(os.fsdecode(document)) if isinstance(document, os.PathLike) else otherwise


def read_source(document: Document, name: str, limits: Limits) -> Source:
    if isinstance(document, Source):
        return document
    elements = document if isinstance(document, list | tuple) else [document]
    with blame(name, SkimrankError, OSError, ValueError):
        source = Source(tuple(_read_item(element, limits) for element in elements))
        limits.check("bytes", source.size)
    return source


def _read_item(element: Element, limits: Limits) -> Item:
    if isinstance(element, os.PathLike):
        encoding = element.encoding if isinstance(element, EncodedFile) else DEFAULT_ENCODING
        element = _read_file(Path(element), encoding, limits)
    if isinstance(element, str):
        limits.check("characters", len(element))
        return Item("text", well_formed(element).encode())
    if isinstance(element, Image.Image):
        return Item("image", images.file_bytes(element, limits.check))
    if isinstance(element, bytes):
        # PDF readers accept a header anywhere in the first kilobyte.
        return Item("pdf" if b"%PDF-" in element[:1024] else "image", element)
    raise SkimrankError(f"a document is a str, Path, PIL image, bytes, or a list of them; got {type(element).__name__}")


def _read_file(path: Path, encoding: str, limits: Limits) -> str | bytes:
    limits.check("bytes", path.stat().st_size)
    if path.suffix.lower() in BINARY_SUFFIXES:
        return path.read_bytes()
    with path.open("rb") as file:
        if file.peek(5).startswith(b"%PDF-"):
            raise SkimrankError("a PDF; give it its usual suffix")
        with decoding(file, encoding) as text:
            return text.read().strip()
