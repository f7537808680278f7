"""From the file and the page that a document loader names, to the stored page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from skimrank_engine.api.values import Id
from skimrank_engine.errors import UnknownIdError

if TYPE_CHECKING:
    from skimrank_engine.engine import AnyEngine

_DEEPEST_ID = 32  # folders


@dataclass(frozen=True)
class Place:
    """Only names. No file is opened for it."""

    source: str  # as the loader gave it
    path: str  # the same with forward slashes, and as complete as the caller can make it
    page: int | None = None  # from 1
    label: str | None = None  # what the page calls itself, such as "iv", where the loader gives no number


def locate(engine: "AnyEngine", places: Sequence[Place], prefix: str, skip_unknown: bool) -> list[list[Id]]:
    """Each one's candidates: several where pages share a label, and with `skip_unknown` none where nothing fits."""
    stored_id = cache(lambda source, path: _stored_id(engine, source, path, prefix))
    labels = cache(engine.page_labels)
    located: list[list[Id]] = []
    for place in places:
        try:
            id_ = stored_id(place.source, place.path)
            pages = [place.page] if place.label is None else _labelled(id_, place.label, labels(id_))
        except UnknownIdError:
            if not skip_unknown:
                raise
            pages = []
        located.append([(id_, page) for page in pages])
    return located


def _stored_id(engine: "AnyEngine", source: str, path: str, prefix: str) -> str:
    """The longest ending of the path that is an id, unless that id was indexed from another file."""
    if prefix[-1:].isalnum():  # as `DocumentFiles` joins it
        prefix += "/"
    rival = None
    for ending in dict.fromkeys([source, *_endings(path)]):
        id_ = prefix + ending
        for listed in engine.documents("", 1, id_):
            if listed.id != id_:
                continue
            if not listed.origins or any(_ends_with(each, path) for each in listed.origins):
                return id_
            rival = rival or id_
    if rival:
        raise UnknownIdError(
            f"{source!r} is not stored: {rival!r} was indexed from another path. If that was the same folder, or a "
            "copy of it, give the adapter this one as `root`"
        )
    raise UnknownIdError(f"{source!r} is not stored: no id is an ending of it. If they have a prefix, give `prefix`")


def _endings(path: str) -> Iterator[str]:
    names = path.rsplit("/", _DEEPEST_ID)
    return filter(None, ("/".join(names[first:]) for first in range(len(names))))


def _ends_with(origin: str, path: str) -> bool:
    return origin == path or origin.endswith(f"/{path}")


def _labelled(id_: str, label: str, labels: list[str] | None) -> list[int | None]:
    if labels is None:  # only a PDF has labels of its own
        return [int(label) if label.isdecimal() and len(label) < 10 else None]
    pages: list[int | None] = [number for number, each in enumerate(labels, 1) if each == label]
    if not pages:
        raise UnknownIdError(f"{id_!r} has no page labelled {label!r}")
    return pages
