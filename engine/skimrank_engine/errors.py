from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager


class SkimrankError(Exception):
    """Input that cannot be used. The message names the item and the cause."""


class UnknownIdError(SkimrankError):
    """No document is stored under an id."""


class StoreError(SkimrankError):
    """The store cannot be read or written."""


class SourceLostError(StoreError):
    """The stored copy of a document is damaged, or was replaced or deleted a moment ago."""


class NotFiniteError(SkimrankError):
    """The model gave infinity or NaN for a document."""


class OverloadedError(SkimrankError):
    """Too many requests are pending. The same request may succeed later."""


class IndexingError(SkimrankError):
    """Some documents were not indexed. All the others were."""

    def __init__(self, failures: Mapping[str, str]) -> None:
        super().__init__(dict(failures))
        self.failures = dict(failures)

    def __str__(self) -> str:
        return "\n  ".join([f"{len(self.failures)} not indexed:", *self.failures.values()])


def named(name: str, error: SkimrankError) -> SkimrankError:
    return SkimrankError(f"{name}: {error}")


def listed(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


@contextmanager
def blame(item: object, *kinds: type[Exception], as_error: type[SkimrankError] = SkimrankError) -> Iterator[None]:
    """Report a library's error, or one of ours that names no item yet, as being about `item`."""
    try:
        yield
    except kinds as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise as_error(f"{item}: {cause}") from error
