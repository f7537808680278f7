import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

# What moves a terminal's cursor, breaks or reorders a line, or cannot be encoded.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class SkimrankError(Exception):
    """Input that cannot be used. The message names the item and the cause."""


class UnknownIdError(SkimrankError):
    """No document is stored under an id, or it has no such page."""


class IdConflictError(SkimrankError):
    """A file's id is another document's. Nothing was indexed."""


class StoreError(SkimrankError):
    """The store cannot be read or written."""


class SourceLostError(StoreError):
    """The stored copy of a document is damaged, or was replaced or deleted a moment ago."""


class NotFiniteError(SkimrankError):
    """The model gave infinity or NaN for a document."""


class OverloadedError(SkimrankError):
    """Too many requests are pending. The same request may succeed later."""


def printable(name: object) -> str:
    """An id or a file's name as one harmless line, with its control characters spelled as Python spells them."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(name))


def named(name: str, error: SkimrankError) -> SkimrankError:
    return SkimrankError(f"{name}: {error}")


def readable_bytes(count: float) -> str:
    from rich.filesize import decimal

    return decimal(int(count))


def listed(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


@contextmanager
def blame(item: object, *kinds: type[Exception], as_error: type[SkimrankError] = SkimrankError) -> Iterator[None]:
    """Report a library's error, or one of ours that names no item yet, as being about `item`."""
    try:
        yield
    except kinds as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        # A library may quote the name too.
        raise as_error(f"{item}: {cause}".replace(str(item), printable(item))) from error
