"""What a request asks to have scored: stored documents and inline ones, whole or by the page."""

from collections.abc import Sequence
from typing import TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from skimrank_engine.api.files import Document, Inline
from skimrank_engine.api.values import Id
from skimrank_engine.errors import SkimrankError

from .documents import Fields, Given, to_document

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class StoredPage(BaseModel):
    """A stored document, or one page of it."""

    model_config = ConfigDict(extra="forbid")

    id: str
    page: int | None = Field(None, strict=True, ge=1)


GivenId: TypeAlias = str | StoredPage


def to_id(given: GivenId) -> Id:
    return given if isinstance(given, str) else (given.id, given.page)


def from_id(id_: Id) -> GivenId:
    return id_ if isinstance(id_, str) else StoredPage(id=id_[0], page=id_[1])


def names_stored(given: Given) -> bool:
    """Among `documents`, an object with nothing but an id and a page."""
    return isinstance(given, Fields) and given.model_fields_set - {"page"} == {"id"}


def to_candidates(given: Sequence[Given], rank_fields: Sequence[str] | None = None) -> list[Inline]:
    documents: list[Document] = []
    candidates: list[Inline] = []
    for index, each in enumerate(given):
        name = f"document {index}"
        own = {} if isinstance(each, str) or rank_fields else each.model_extra or {}
        page = own.get("page")
        if "same_as" in own:
            document = _earlier(documents, own["same_as"], page, name)
        else:
            document = to_document(each, name, rank_fields)
            if page is not None and not _has_pages(each, document):
                page = None  # beside a text or a picture, it is the client's own note of where that came from
        if page is not None and type(page) is not int:
            raise SkimrankError(f"{name}: `page` is a whole number, counted from 1")
        documents.append(document)
        candidates.append(document if page is None else (document, page))
    return candidates


def _earlier(documents: Sequence[Document], position: object, page: object, name: str) -> Document:
    if type(position) is not int or not 0 <= position < len(documents) or page is None:
        raise SkimrankError(f"{name}: `same_as` is the position of an earlier document, and needs a `page`")
    return documents[position]


def _has_pages(given: Given, document: Document) -> bool:
    assert isinstance(given, Fields)
    parts = given.content if isinstance(given.content, list) else []
    if given.pdf is not None or any(part.type == "file" for part in parts):
        return True
    return isinstance(document, list) and any(isinstance(each, bytes) and each.startswith(_TIFF) for each in document)
