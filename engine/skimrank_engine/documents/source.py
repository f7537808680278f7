"""What a user hands over, read into bytes that can be hashed and stored."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from io import BufferedReader, FileIO
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from PIL import Image

from ..base.hashing import digest
from ..errors import SkimrankError, blame, printable
from . import images
from .converters import conversion
from .converters.markup import DECLARATION_BYTES, declared_encoding
from .limits import Limits as Limits
from .text import DEFAULT_ENCODING, decoding, well_formed

Element: TypeAlias = str | os.PathLike[str] | bytes | Image.Image

TEXT_SUFFIXES = frozenset({".txt", ".md"})
BINARY_SUFFIXES = frozenset({".pdf", *images.SUFFIXES})

# It starts the data of converted slides or sheets, so that they can be sent and read again as a file's bytes.
_PAGES_MARK = b"%skimrank-pages-1\n"


@dataclass(frozen=True)
class EncodedFile:
    """The path of a text file that is not in UTF-8."""

    path: Path
    encoding: str

    def __fspath__(self) -> str:
        return str(self.path)


def file_in(path: Path, encoding: str) -> Path | EncodedFile:
    is_plain = encoding == DEFAULT_ENCODING or path.suffix.lower() in BINARY_SUFFIXES | conversion.OFFICE_SUFFIXES
    return path if is_plain else EncodedFile(path, encoding)


class Item(NamedTuple):
    kind: Literal["text", "pdf", "image", "pages"]
    data: bytes

    @property
    def text(self) -> str:
        return self.data.decode()

    @property
    def pages(self) -> list[str]:
        """The text of each slide or sheet."""
        return self.data.removeprefix(_PAGES_MARK).decode().split("\f")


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
    if isinstance(element, bytes) and conversion.is_office(element):
        limits.check("bytes", len(element))
        converted = conversion.office_text(element, limits)
        element = converted if isinstance(converted, str) else _pages_data(converted)
    if isinstance(element, bytes) and element.startswith(_PAGES_MARK):
        return _checked_pages(Item("pages", element), limits)
    if isinstance(element, str):
        limits.check("characters", len(element))
        return Item("text", well_formed(element).encode())
    if isinstance(element, Image.Image):
        return Item("image", images.file_bytes(element, limits.check))
    if isinstance(element, bytes):
        # PDF readers accept a header anywhere in the first kilobyte.
        return Item("pdf" if b"%PDF-" in element[:1024] else "image", element)
    raise SkimrankError(f"a document is a str, Path, PIL image, bytes, or a list of them; got {type(element).__name__}")


def _pages_data(pages: list[str]) -> bytes:
    return _PAGES_MARK + well_formed("\f".join(page.replace("\f", "\n") for page in pages)).encode()


def _checked_pages(item: Item, limits: Limits) -> Item:
    limits.check("pages", item.data.count(b"\f") + 1)
    limits.check("characters", sum(map(len, item.pages)))
    return item


def _read_file(path: Path, encoding: str, limits: Limits) -> str | bytes:
    limits.check("bytes", path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in BINARY_SUFFIXES:
        return path.read_bytes()
    file: BufferedReader = BufferedReader(FileIO(path), DECLARATION_BYTES)
    with file:
        start = file.peek()
        if start.startswith(b"%PDF-"):
            raise SkimrankError("a PDF; give it its usual suffix")
        if conversion.is_office(start):
            return file.read()
        if suffix in conversion.OFFICE_SUFFIXES:
            raise SkimrankError(f"not a {suffix} file inside; give it its own suffix" if start else "it is empty")
        if suffix in conversion.HTML_SUFFIXES:
            encoding = declared_encoding(start) or encoding
        with decoding(file, encoding) as stream:
            text = stream.read()
    is_markup = suffix in conversion.MARKUP_SUFFIXES
    return conversion.markup_text(well_formed(text), suffix, limits) if is_markup else text.strip()
