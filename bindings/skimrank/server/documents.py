"""Documents as JSON, in each protocol's spelling. Nothing here is ever taken for a URL or a path."""

import base64
import binascii
import json
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias

from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from skimrank_engine.api.files import Document, Element, Source, open_image
from skimrank_engine.errors import SkimrankError, blame

_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)


class ImageUrl(BaseModel):
    url: str


class File(BaseModel):
    file_data: str


class ContentPart(BaseModel):
    """One part of a document, as in OpenAI's and vLLM's messages."""

    type: Literal["text", "image_url", "file"]
    text: str | None = None
    image_url: ImageUrl | None = None
    file: File | None = None

    def element(self) -> Element:
        if self.type == "text" and self.text is not None:
            return self.text
        if self.type == "image_url" and self.image_url:
            return _decoded(self.image_url.url)
        if self.type == "file" and self.file:
            return _decoded(self.file.file_data)
        raise SkimrankError(f"a part of type {self.type} needs a field of that name")


class Fields(BaseModel):
    """One document. `image` and `pdf` are base64 or data URLs. Other fields are echoed, and read by `rank_fields`.

    Beside a file, `page` ranks only that page. With `same_as`, it is a page of the document at that position.
    """

    model_config = ConfigDict(extra="allow")

    text: str | None = None
    image: str | None = None
    pdf: str | None = None
    content: Annotated[list[ContentPart], Field(max_length=256, fail_fast=True)] | str | None = None

    def elements(self) -> list[Element]:
        elements: list[Element] = [] if self.text is None else [self.text]
        elements += [_decoded(data) for data in (self.image, self.pdf) if data is not None]
        if isinstance(self.content, list):
            elements += [part.element() for part in self.content]
        elif self.content is not None:
            elements.append(self.content)
        if not elements:
            raise SkimrankError(
                "it has no text, image, pdf or content; name its fields in `rank_fields`, or give stored ones as `ids`"
            )
        return elements

    def chosen_text(self, names: Sequence[str]) -> str:
        """With several fields each line names its own, so that the model can tell a title from an author."""
        fields = self.model_dump(include=set(names), exclude_none=True)
        if not fields:
            raise SkimrankError("it has none of `rank_fields`")
        texts = {name: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for name, v in fields.items()}
        if len(names) == 1:
            return texts[names[0]]
        return "\n".join(f"{name}: {texts[name]}" for name in names if name in texts)


Given: TypeAlias = str | Fields


def to_document(given: Given, name: str, rank_fields: Sequence[str] | None = None) -> Document:
    if isinstance(given, str):
        return given
    with blame(name, SkimrankError):
        return given.chosen_text(rank_fields) if rank_fields else given.elements()


def to_query(given: Given) -> str | list[Element]:
    """A list only if it holds an image."""
    if isinstance(given, str):
        return given
    with blame("the query", SkimrankError):
        elements = given.elements()
    texts = [element for element in elements if isinstance(element, str)]
    return "\n".join(texts) if len(texts) == len(elements) else elements


def echoed(given: Given) -> dict[str, Any]:
    """The text and any fields of the client's own, but never an image or a PDF."""
    if isinstance(given, str):
        return {"text": given}
    content = given.content
    texts = [part.text for part in content] if isinstance(content, list) else [content]
    own = {"content": content} if isinstance(content, str) else {}
    return {"text": "\n".join(filter(None, [given.text, *texts])), **own, **(given.model_extra or {})}


def content_parts(source: Source) -> list[dict[str, object]]:
    """A stored document, in a form that can be put again."""
    parts: list[dict[str, object]] = []
    for item in source.items:
        if item.kind == "text":
            parts.append({"type": "text", "text": item.text})
        elif item.kind != "image":
            media = "application/pdf" if item.kind == "pdf" else None
            parts.append({"type": "file", "file": {"file_data": data_url(media, item.data)}})
        else:
            url = data_url(Image.MIME.get(open_image(item.data).format or ""), item.data)
            parts.append({"type": "image_url", "image_url": {"url": url}})
    return parts


def data_url(kind: str | None, data: bytes) -> str:
    return f"data:{kind or 'application/octet-stream'};base64,{base64.b64encode(data).decode()}"


def _decoded(text: str) -> bytes:
    start = header.end() if (header := _DATA_URL.match(text)) else 0
    try:
        # The base64 command wraps its lines.
        return binascii.a2b_base64(text[start:].encode().translate(None, b" \t\r\n"), strict_mode=True)
    except binascii.Error:
        raise SkimrankError("an image or a PDF must be base64 or a data URL; no URL or path is ever read") from None
