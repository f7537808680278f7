from dataclasses import dataclass
from typing import Literal, TypeAlias

from ..errors import SkimrankError

Limited: TypeAlias = Literal["bytes", "characters", "pages", "pixels", "decoding_bytes", "tags"]


@dataclass(frozen=True)
class Limits:
    """The most that one document may hold. Each is checked before anything is decoded."""

    bytes: int = 256 << 20
    characters: int = 4_000_000
    pages: int = 2_000
    pixels: int = 80_000_000
    decoding_bytes: int | None = None  # the memory that an image's decoder takes, which differs by format
    tags: int = 2_000_000  # of HTML or of an office file's XML, which a converter holds in memory

    def check(self, what: Limited, amount: int) -> None:
        limit = getattr(self, what)
        if limit is None or amount <= limit:
            return
        if what == "decoding_bytes":
            raise SkimrankError(
                f"decoding the image takes {amount:,} bytes, which is over the limit of {limit:,}; "
                "make it smaller, or save it as a PNG or a baseline JPEG"
            )
        raise SkimrankError(f"{amount:,} {what} is over the limit of {limit:,}")
