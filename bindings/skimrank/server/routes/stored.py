"""Routes that read and write stored documents."""

from typing import Annotated

from fastapi import APIRouter, Body, Request, Response

from ..documents import Given, to_document
from ..guard import media_type
from ..parsing import text_of
from ..replies import StoredDocument
from ..requests import PutRequest
from ..routing import MANY_DOCUMENTS, JsonRoute, answer, service_of

_DOCUMENT = "/v1/documents/{id:path}"

router = APIRouter(route_class=JsonRoute)


@router.post(MANY_DOCUMENTS, response_model=dict[str, list[str]])
async def put_documents(request: Request, body: PutRequest) -> Response:
    """Stores documents by id. If some cannot be read, the rest are stored and `failures` names those."""

    def work() -> object:
        service_of(request).put({id_: to_document(given, repr(id_)) for id_, given in body.documents.items()})
        return {"ids": list(body.documents)}

    return await answer(request, work)


@router.put(_DOCUMENT, response_model=dict[str, str])
async def put_document(request: Request, id: str, body: Annotated[Given | bytes, Body()]) -> Response:
    """Stores one document, replacing any with this id. The body is JSON, or text, or a PDF or an image as it is."""

    def work() -> object:
        if not isinstance(body, bytes):
            document = to_document(body, repr(id))
        elif media_type(request.headers).startswith("text/"):
            document = text_of(body, request.headers["content-type"], repr(id))
        else:
            document = body
        service_of(request).put({id: document})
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
