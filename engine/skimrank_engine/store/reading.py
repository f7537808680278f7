"""A stored document's own bytes."""

from ..documents.source import Source
from ..errors import SourceLostError
from .store import Store


def stored_source(store: Store, key: str, name: str) -> Source:
    if (source := store.catalogue.source(key)) is None:
        raise SourceLostError(f"{name}: its stored copy is damaged; index it again")
    return source


def source_of_id(store: Store, id_: str) -> Source:
    (key,) = store.sources_of([id_])
    return stored_source(store, key, repr(id_))
