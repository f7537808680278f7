"""LangChain's document compressor."""

import os
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document

from skimrank_engine.api.values import Result

from ..containers import as_list
from .fields import Asked, RerankFields, whole_number


class SkimrankCompressor(RerankFields, BaseDocumentCompressor):
    """Returns copies, best first, with `relevance_score` in their metadata."""

    # What the model reads of a document: its text, or a `Path`, an image or a list made from its metadata.
    content: Callable[[Document], Any] = attrgetter("page_content")
    # Where the metadata holds the retriever's score, to fuse it with the model's.
    retriever_score_key: str | None = None
    # What the metadata's `page` counts from. Of LangChain's loaders, Textract's and Azure's count from 1.
    first_page: Literal[0, 1] = 0

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        documents = as_list("documents", documents)
        return self._copies(documents, self._rank(self._asked(query, documents)))

    async def acompress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        documents = as_list("documents", documents)
        return self._copies(documents, await self._arank(self._asked(query, documents)))

    def _asked(self, query: str, documents: Sequence[Document]) -> Asked:
        key = self.retriever_score_key
        scores = None if key is None else [document.metadata.get(key) for document in documents]
        return Asked(query, [self._candidate(each, f"document {n}") for n, each in enumerate(documents)], scores)

    def _candidate(self, document: Document, name: str) -> Any:
        if self.by_id:
            return document.id
        source = document.metadata.get("source") or document.metadata.get("file_path")
        if self._is_by_source(source):
            return self._place(name, source, self._page(document, name))
        content = self.content(document)
        is_own_file = isinstance(content, os.PathLike) and Path(content).name == Path(str(source)).name
        return (content, self._page(document, name)) if is_own_file else content

    def _page(self, document: Document, name: str) -> int | None:
        """From 1. `page_number` is Unstructured's, which counts from 1 too."""
        for key, first in (("page", self.first_page), ("page_number", 1)):
            if (value := document.metadata.get(key)) is not None:
                return whole_number(name, value) - first + 1
        return None

    def _copies(self, documents: Sequence[Document], results: Sequence[Result]) -> list[Document]:
        copies = []
        for result in results:
            document = documents[result.index]
            metadata = document.metadata | {"relevance_score": result.score} | self._findings(result)
            copies.append(document.model_copy(update={"metadata": metadata}))
        return copies
