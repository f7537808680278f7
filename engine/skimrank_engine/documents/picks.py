"""The documents that come with a request, any of which may stand for just one of its pages."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeAlias

from ..base.page_ids import Pick, pick_document
from .source import Document, Limits, Source, document_name, read_source

Inline: TypeAlias = Document | tuple[Document, int | None]


def read_picks(documents: Iterable[Inline], limits: Limits) -> Iterator[Pick]:
    """Each one's named source, and its page. A file is read and hashed once, however many of its pages are wanted."""
    read: dict[object, tuple[Document, Source]] = {}
    for index, given in enumerate(documents):
        document, page = pick_document(given, f"document {index}")
        if page is None:
            yield Pick(read_named(document, f"document {index}", limits), None)
            continue
        key = os.fspath(document) if isinstance(document, os.PathLike) else id(document)
        if key not in read:  # the document is kept too, so that no other can take its address
            read[key] = document, read_named(document, f"document {index}", limits)
        yield Pick(read[key][1], page)


def read_named(document: Document, otherwise: str, limits: Limits) -> Source:
    name = document_name(document, otherwise)
    source = read_source(document, name, limits)
    return source if source.name else replace(source, name=name)
