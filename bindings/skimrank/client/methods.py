"""`Reranker`'s methods, over HTTP."""

import base64
import io
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from skimrank_engine.api.files import Document, DocumentFiles, Inline
from skimrank_engine.api.values import Id, IndexCounts, Listed, Page, Ranking, Result
from skimrank_engine.errors import IdConflictError, SkimrankError, listed
from skimrank_engine.settings import Mode

from ..containers import Pairs, as_ids, as_page, as_queries
from ..places import Place
from . import wire
from .indexing import Upload
from .transport import Transport

_POLL_SECONDS = 0.2


class Client:
    """A `Reranker` that `skimrank serve` holds. One instance can be shared between threads.

    `api_key` defaults to SKIMRANK_API_KEY. `timeout` is the seconds to wait for a reply, or None for no limit. An
    option that is not given takes the server's default. `Reranker`'s methods describe the options.
    """

    def __init__(self, url: str, api_key: str | None = None, timeout: float | None = 600) -> None:
        self._transport = Transport(url, api_key or os.environ.get("SKIMRANK_API_KEY"), timeout)

    def rank(
        self, query: Document, documents: Iterable[Inline] | None = None, *, ids: Any = None, **options: Any
    ) -> Ranking:
        body = wire.rank_body(query, documents, ids, options, ordered=False)
        return wire.ranking(self._transport.post("/v2/rerank", body), options.get("top_k"))

    async def arank(
        self, query: Document, documents: Iterable[Inline] | None = None, *, ids: Any = None, **options: Any
    ) -> Ranking:
        body = wire.rank_body(query, documents, ids, options, ordered=False)
        return wire.ranking(await self._transport.apost("/v2/rerank", body), options.get("top_k"))

    def score(
        self,
        query: Document,
        documents: Iterable[Inline] | None = None,
        *,
        ids: Iterable[Id] | None = None,
        mode: Mode | None = None,
        instruction: str | None = None,
    ) -> NDArray[np.float32]:
        body = wire.rank_body(query, documents, ids, {"mode": mode, "instruction": instruction}, ordered=True)
        rows = sorted(self._transport.post("/v2/rerank", body)["results"], key=lambda row: row["index"])
        return np.array([row["logit"] for row in rows], np.float32)

    def search(self, query: Document, **options: Any) -> Ranking:
        body = wire.query_body(query, options, wire.SEARCH_OPTIONS)
        return wire.ranking(self._transport.post("/v1/search", body), options.get("top_k"))

    async def asearch(self, query: Document, **options: Any) -> Ranking:
        body = wire.query_body(query, options, wire.SEARCH_OPTIONS)
        return wire.ranking(await self._transport.apost("/v1/search", body), options.get("top_k"))

    def page(
        self, id_: str | Result, number: int | None = None, *, size: int | None = None, item: int | None = None
    ) -> Page:
        id_, options = as_page(id_, number, size, item)
        asked = asdict(options)
        reply = self._transport.get(f"/v1/pages/{wire.in_path(id_)}", page=asked.pop("number"), **asked)
        image = Image.open(io.BytesIO(base64.b64decode(reply["image"].partition(",")[2]))).convert("RGB")
        return Page(reply["id"], reply["page"], image, reply["text"], reply["truncated"])

    def index(
        self,
        documents: Mapping[str, Document] | Iterable[tuple[str, Document]],
        *,
        instruction: str | None = None,
        replace: bool = False,
        prefixes: bool = False,
    ) -> IndexCounts:
        """The server is not told where a file came from, so `DocumentFiles` take an id in use only with `replace`."""
        pairs = documents if isinstance(documents, DocumentFiles) else Pairs(documents)
        if isinstance(pairs, DocumentFiles) and not replace:
            wanted = {id_ for id_, _ in pairs}
            if taken := [id_ for id_ in self.ids() if id_ in wanted]:
                raise IdConflictError(f"the server already holds {listed(taken)}; give a prefix, or replace=True")
        return Upload(self._transport, {"instruction": instruction, "prefixes": prefixes}).run(pairs)

    def calibrate(self, queries: Sequence[str] | Mapping[str, str] | None = None, **options: Any) -> dict[str, Any]:
        """Waits for the server to calibrate, and returns what `skimrank calibrate --json` prints."""
        status = self._transport.post("/v1/calibration", {"queries": as_queries(queries), **options})
        while status["state"] == "running":
            time.sleep(_POLL_SECONDS)
            status = self._transport.get("/v1/calibration")
        if status["state"] != "saved":
            raise SkimrankError(status.get("message", "the calibration was cancelled, or the server restarted"))
        return dict(status["report"])

    def delete(self, ids: Iterable[str]) -> None:
        self._transport.post("/v1/delete", {"ids": as_ids(ids)})

    def ids(self) -> Iterator[str]:
        after = ""
        while rows := self.documents(after):
            yield from (row.id for row in rows)
            after = rows[-1].id

    def documents(self, after: str = "", limit: int = 1000, prefix: str = "") -> list[Listed]:
        """With no origins, since a server keeps its paths to itself."""
        listing = self._transport.get("/v1/documents", after=after, limit=limit, prefix=prefix)
        return [Listed(row["id"], row["pages"], row["textless_pages"], ()) for row in listing["documents"]]

    def count(self) -> int:
        return int(self.info()["stored_documents"])

    def info(self) -> dict[str, Any]:
        """What `GET /info` says of the model and the limits."""
        return dict(self._transport.get("/info"))

    def locate(self, places: Sequence[Place], prefix: str, skip_unknown: bool) -> list[list[Id]]:
        """For the frameworks' adapters."""
        body = {"places": list(map(asdict, places)), "prefix": prefix, "skip_unknown": skip_unknown}
        return [list(map(wire.received_id, own)) for own in self._transport.post("/v1/locate", body)["ids"]]

    def close(self) -> None:
        self._transport.close()

    def __deepcopy__(self, _: object) -> Self:
        """Frameworks copy the objects that hold a client. The copies share it."""
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
