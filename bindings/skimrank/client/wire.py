"""`Reranker`'s arguments as JSON, and JSON as its results. Files are read here, since a server reads no path."""

import base64
import json
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote

from skimrank_engine.api.files import Document, Inline, Limits, Source
from skimrank_engine.api.sharding import read_named, read_picks
from skimrank_engine.api.values import Id, Part, Ranking, Result
from skimrank_engine.errors import SkimrankError, blame, listed

from ..containers import as_ids, as_list

_SHARED = ("top_k", "mode", "instruction", "fusion_weight", "rescore")
SEARCH_OPTIONS = (*_SHARED, "candidates", "textless")
RANK_OPTIONS = (
    *_SHARED,
    "retriever_scores",
    "lower_is_better",
    "max_document_tokens",
    "adapter",
    "per_page",
    "skip_unknown",
)
_FIELDS = {"top_k": "top_n", "max_document_tokens": "max_tokens_per_doc"}


def json_bytes(body: object) -> bytes:
    with blame("the request", TypeError, ValueError):
        return json.dumps(body, allow_nan=False, default=_plain).encode()


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):  # as NumPy's and torch's numbers have
        raise TypeError(f"a {type(value).__name__} cannot be sent")
    return value.tolist()


def in_path(id_: str) -> str:
    """Even its dots are escaped, or an id of two would name the folder above."""
    with blame(f"id {id_!r}", TypeError, UnicodeError):
        return quote(id_, safe="").replace(".", "%2E")


def query_body(query: Document, options: Mapping[str, Any], known: Iterable[str]) -> dict[str, Any]:
    """A server ignores a field that it does not know, so an unknown option is refused here."""
    if unknown := sorted(options.keys() - set(known)):
        raise TypeError(f"unexpected keyword argument {listed(unknown)}")
    body = {_FIELDS.get(name, name): value for name, value in options.items() if value is not None}
    sent = query if isinstance(query, str) else content(read_named(query, "the query", Limits()))
    return {**body, "query": sent, "return_parts": True}


def rank_body(query: Document, documents: Any, ids: Any, options: Mapping[str, Any], ordered: bool) -> dict[str, Any]:
    if (documents is None) == (ids is None):
        raise SkimrankError("give either documents or ids")
    body = query_body(query, options, RANK_OPTIONS)
    if "retriever_scores" in body:
        body["retriever_scores"] = as_list("retriever_scores", body["retriever_scores"], ordered=True)
        ordered = True
    if ids is not None:
        return {**body, "ids": list(map(_sent_id, as_ids(ids, ordered)))}
    return {**body, "documents": _inline(as_list("documents", documents, ordered)), "return_documents": False}


def content(source: Source) -> dict[str, object]:
    parts = [
        {"type": "text", "text": item.text}
        if item.kind == "text"
        else {"type": "file", "file": {"file_data": base64.b64encode(item.data).decode()}}
        for item in source.items
    ]
    return {"content": parts or ""}


def _inline(documents: list[Inline]) -> list[dict[str, object]]:
    """A file is sent once, however many of its pages are wanted."""
    sent: list[dict[str, object]] = []
    positions: dict[str, int] = {}
    for source, page in read_picks(documents, Limits()):
        if page is None:
            sent.append(content(source))
        elif source.key in positions:
            sent.append({"same_as": positions[source.key], "page": page})
        elif page > 1 and all(item.kind == "text" for item in source.items):  # the server would take it for a note
            raise SkimrankError(f"{source.name} is text, and has no page {page}")
        else:
            positions[source.key] = len(sent)
            sent.append({**content(source), "page": page})
    return sent


def _sent_id(id_: Any) -> object:
    return {"id": id_[0], "page": id_[1]} if isinstance(id_, tuple | list) and len(id_) == 2 else id_


def received_id(id_: Any) -> Id:
    return id_ if isinstance(id_, str) else (id_["id"], id_["page"])


def ranking(reply: Mapping[str, Any], top_k: int | None) -> Ranking:
    """To a server, a `top_k` of 0 is all."""
    results = map(_result, reply["results"][:top_k])
    return Ranking(results, map(received_id, reply.get("unknown", ())), reply.get("left_out", 0))


def _result(row: Mapping[str, Any]) -> Result:
    return Result(
        index=row["index"],
        id=row.get("id"),
        score=row["relevance_score"],
        logit=row["logit"],
        truncated=row["truncated"],
        mode=row["mode"],
        best_part=row["best_part"],
        parts=[Part(**part | {"box": part["box"] and tuple(part["box"])}) for part in row["parts"]],
        text_as=row["text_as"],
        warnings=tuple(row.get("warnings", ())),
        tokens=row["tokens"],
    )
