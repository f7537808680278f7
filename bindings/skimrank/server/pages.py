"""A stored page as a reply."""

import io
from typing import Literal, TypeAlias

from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from skimrank_engine.api.values import Page

from .documents import data_url

PageFormat: TypeAlias = Literal["json", "png", "jpeg", "text"]


class PageRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    page: int | None = Field(None, ge=1)
    size: int | None = Field(None, ge=1, description="Pixels along the longer side.")
    format: PageFormat = "json"
    item: int | None = Field(None, ge=0, description="Which file, in a document of several.")
    start: int | None = Field(None, ge=0, description="With `end`, a part's characters in a long text.")
    end: int | None = Field(None, ge=0)


class PageReply(TypedDict):
    id: str
    page: int | None
    text: str
    truncated: bool
    width: int
    height: int
    image: str  # a PNG, as a data URL


def page_reply(page: Page, form: PageFormat) -> PageReply | Response:
    if form == "text":
        # A browser must not take a document's text for a page of this site.
        return Response(page.text, media_type="text/plain", headers={"X-Content-Type-Options": "nosniff"})
    file = io.BytesIO()
    if form == "jpeg":
        page.image.save(file, "JPEG", quality=90)
    else:
        page.image.save(file, "PNG", compress_level=3)
    if form != "json":
        return Response(file.getvalue(), media_type=f"image/{form}")
    return {
        "id": page.id,
        "page": page.number,
        "text": page.text,
        "truncated": page.truncated,
        "width": page.image.width,
        "height": page.image.height,
        "image": data_url("image/png", file.getvalue()),
    }
