"""Routes that read and write stored documents."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Request, Response

from ...places import locate
from ..candidates import GivenId, from_id
from ..documents import Given, to_document
from ..pages import PageReply, PageRequest
from ..parsing import uploaded
from ..replies import Listing, PutReply, StoredDocument
from ..requests import DeleteRequest, LocateRequest, PutRequest
from ..routing import MANY_DOCUMENTS, JsonRoute, answer, service_of

_DOCUMENT = "/v1/documents/{id:path}"

router = APIRouter(route_class=JsonRoute)


@router.get(MANY_DOCUMENTS, response_model=Listing)
async def list_documents(
    request: Request, after: str = "", prefix: str = "", limit: Annotated[int, Query(ge=1, le=10_000)] = 1_000
) -> Response:
    """In the order of their ids. While `next` is not null, give it as `after` for more."""
    return await answer(request, lambda: service_of(request).listing(after, prefix, limit))


@router.post(MANY_DOCUMENTS, response_model=PutReply)
async def put_documents(request: Request, body: PutRequest) -> Response:
    """Stores documents by id. If some cannot be read, the rest are stored and `failures` names those."""

    def work() -> object:
        documents = {id_: to_document(given, repr(id_)) for id_, given in body.documents.items()}
        counts = service_of(request).put(documents, body.instruction, bool(body.prefixes))
        return {"ids": list(documents), "counts": counts}

    return await answer(request, work)


@router.put(_DOCUMENT, response_model=dict[str, str])
async def put_document(request: Request, id: str, body: Annotated[Given | bytes, Body()]) -> Response:
    """Stores one document, replacing any with this id. The body is JSON, or a file as it is."""

    def work() -> object:
        service = service_of(request)
        if isinstance(body, bytes):
            service.put({id: uploaded(body, request.headers.get("content-type", ""), repr(id), service.engine.limits)})
        else:
            service.put({id: to_document(body, repr(id))})
        return {"id": id}

    return await answer(request, work)


@router.get(_DOCUMENT, response_model=StoredDocument)
async def get_document(request: Request, id: str) -> Response:
    return await answer(request, lambda: service_of(request).get(id))


@router.delete(_DOCUMENT, response_model=dict[str, str])
async def delete_document(request: Request, id: str) -> Response:
    """Removes a document and everything derived from it."""

    def work() -> object:
        service_of(request).reranker.delete([id])
        return {"id": id}

    return await answer(request, work)


@router.post("/v1/delete", response_model=dict[str, list[str]])
async def delete_documents(request: Request, body: DeleteRequest) -> Response:
    """If an id is unknown, none is removed."""

    def work() -> object:
        service_of(request).reranker.delete(body.ids)
        return {"ids": body.ids}

    return await answer(request, work)


@router.get("/v1/pages/{id:path}", response_model=PageReply)
async def get_page(request: Request, id: str, asked: Annotated[PageRequest, Query()]) -> Response:
    """One page of a stored document: its image and text as JSON, or either as it is."""
    return await answer(request, lambda: service_of(request).page(id, asked))


@router.post("/v1/locate", response_model=dict[str, list[list[GivenId]]])
async def locate_pages(request: Request, body: LocateRequest) -> Response:
    """The stored pages that a document loader's metadata names. Its paths are compared with ids, and never opened."""

    def work() -> object:
        located = locate(service_of(request).engine, body.places, body.prefix, body.skip_unknown)
        return {"ids": [list(map(from_id, own)) for own in located]}

    return await answer(request, work)
