"""The zip archive of an office file, which may unpack to far more than it seems to hold."""

from io import BytesIO
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from ...errors import SkimrankError
from ..limits import Limits

# Real XML shrinks to a fiftieth at best, and deflate can reach a thousandth.
_MOST_RATIO = 100
_HARMLESS_BYTES = 4 << 20
_MOST_PARTS = 50_000


def check_archive(archive: ZipFile) -> None:
    """From its directory alone."""
    parts = archive.infolist()
    if len(parts) > _MOST_PARTS:
        raise SkimrankError(f"{len(parts):,} parts is over the limit of {_MOST_PARTS:,}")
    if any(part.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for part in parts):
        raise SkimrankError("it is not compressed as Office files are")
    packed = sum(part.compress_size for part in parts if _is_xml(part))
    unpacked = sum(part.file_size for part in parts if _is_xml(part))
    if unpacked > max(packed * _MOST_RATIO, _HARMLESS_BYTES):
        raise SkimrankError(f"{packed:,} bytes unpack to {unpacked:,}, as in a zip bomb")


def xml_parts(file: IO[bytes], limits: Limits) -> tuple[BytesIO, set[str]]:
    """A copy that is not compressed, with its pictures and other files emptied; and its top folders.

    A library would unpack a whole part before it found that the directory had understated its size.
    """
    copy = BytesIO()
    tags = 0
    with ZipFile(file) as archive, ZipFile(copy, "w") as plain:
        check_archive(archive)
        parts = {part.filename: part for part in archive.infolist()}
        limits.check("bytes", sum(part.file_size for part in parts.values() if _is_xml(part)))
        for name, part in parts.items():
            data = _read(archive, part) if _is_xml(part) else b""
            tags += data.count(b"<")
            limits.check("tags", tags)
            plain.writestr(name, data)
    return copy, {name.partition("/")[0] for name in parts}


def _is_xml(part: ZipInfo) -> bool:
    return part.filename.lower().endswith((".xml", ".rels"))


def _read(archive: ZipFile, part: ZipInfo) -> bytes:
    with archive.open(part) as file:
        data = file.read(part.file_size)
    if b"<!ENTITY" in data.replace(b"\0", b""):  # in UTF-16 too
        raise SkimrankError("it defines XML entities, which Office files never do")
    return data
