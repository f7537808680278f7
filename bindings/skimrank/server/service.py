"""One served reranker: its state, its stored documents, and what it says of itself."""

import threading
import time
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from fastapi import HTTPException, Response

from skimrank_engine.api.files import Document
from skimrank_engine.api.values import IndexCounts, PageOptions, TooLargeError

from ..reranker import Reranker
from .calibration import Calibrations
from .documents import content_parts
from .heap import Trimmer
from .metrics import Metrics
from .options import ServerOptions
from .pages import PageReply, PageRequest, page_reply
from .replies import ListedDocument, Listing, ModelCard, ModelList, StoredDocument
from .scoring import Ranker

_PAGES_AT_ONCE = 4  # a large one takes 50 MB until it is compressed


class Service:
    def __init__(self, reranker: Reranker, options: ServerOptions) -> None:
        self.reranker = reranker
        self.engine = reranker.engine
        self.options = options
        model = Path(self.engine.settings.model).expanduser()
        # A folder's path is nobody's business but the operator's.
        self.name = options.name or (model.resolve().name if model.is_dir() else str(self.engine.settings.model))
        self.metrics = Metrics(reranker)
        self.ranker = Ranker(self.engine, options, self.metrics.count_pairs)
        self.calibrations = Calibrations(reranker, options.instruction)
        self.trimmer = Trimmer()
        self._drawing = threading.Semaphore(_PAGES_AT_ONCE)
        self._started = int(time.time())
        self.warm = False
        self.failure: Exception | None = None  # of the warm-up

    def warm_up(self) -> None:
        try:
            self.reranker.warm_up(self.options.mode, self.options.instruction)
        except Exception as error:
            self.failure = error
        else:
            self.warm = True

    def check_alive(self) -> None:
        if self.failure:
            raise HTTPException(503, f"the warm-up failed with {type(self.failure).__name__}")
        if trouble := self.engine.stopped():
            raise HTTPException(503, trouble)

    def check_ready(self) -> None:
        self.check_alive()
        if not self.warm:
            raise HTTPException(503, "warming up")

    def check_health(self) -> None:
        """With a shard down, the server is not healthy, and yet answers the requests that need only the others."""
        self.check_ready()
        if outage := self.engine.outage():
            raise HTTPException(503, outage)

    def put(
        self, documents: Mapping[str, Document], instruction: str | None = None, prefixes: bool = False
    ) -> IndexCounts:
        self.engine.admit(documents, self.options.allowance())
        return self.reranker.index(documents, instruction=instruction or self.options.instruction, prefixes=prefixes)

    def get(self, id_: str) -> StoredDocument:
        return {"id": id_, "content": content_parts(self.engine.source(id_))}

    def listing(self, after: str, prefix: str, limit: int) -> Listing:
        """Without the paths that they were indexed from."""
        rows = self.engine.documents(after=after, limit=limit + 1, prefix=prefix)
        documents: list[ListedDocument] = [
            {"id": row.id, "pages": row.pages, "textless_pages": row.textless_pages} for row in rows[:limit]
        ]
        return {"documents": documents, "next": rows[limit - 1].id if len(rows) > limit else None}

    def page(self, id_: str, asked: PageRequest) -> PageReply | Response:
        if asked.size and asked.size > self.options.max_page_size:
            raise TooLargeError("pixels along a page's side", self.options.max_page_size)
        size = 1 if asked.format == "text" else asked.size
        with self._drawing:
            page = self.engine.page(id_, PageOptions(asked.page, size, asked.item, asked.start, asked.end))
            return page_reply(page, asked.format)

    def info(self) -> dict[str, object]:
        """TEI's fields, and then our own."""
        engine = self.engine
        options = self.options
        return {
            "model_id": self.name,
            "served_model_name": self.name,
            "model_sha": engine.facts.commit,
            "model_dtype": engine.facts.dtype,
            "model_type": {"reranker": {"id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0}}},
            "max_concurrent_requests": self.reranker.pending.limit,
            "max_input_length": engine.facts.pair_tokens,
            "max_batch_tokens": engine.facts.batch_tokens,
            "max_batch_requests": None,
            "max_client_batch_size": options.max_documents,
            "auto_truncate": True,
            "tokenization_workers": self.reranker.pending.limit,
            "version": version("skimrank"),
            "adapter_sha": engine.facts.adapter_commit,
            "reads_images": engine.facts.reads_images,
            "mode": options.mode,
            "backend": engine.settings.backend,
            "shards": engine.facts.shards,
            "stored_documents": engine.count(),
            "request_limits": {
                "bytes": options.max_body_bytes,
                "documents": options.max_documents,
                "pages": options.max_pages,
                "tokens": options.max_tokens,
            },
            "document_limits": engine.limits,
        }

    def models(self) -> ModelList:
        model: ModelCard = {
            "id": self.name,
            "object": "model",
            "created": self._started,
            "owned_by": "skimrank",
            "parent": None,
            "max_model_len": self.engine.facts.pair_tokens,
        }
        adapters = [model | {"id": name, "parent": self.name} for name in self.engine.settings.adapters or {}]
        return {"object": "list", "data": [model, *adapters]}
