"""LangChain's document compressor."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document

from skimrank_engine.api.values import Result

from ..containers import as_list
from .fields import RerankFields


class SkimrankCompressor(RerankFields, BaseDocumentCompressor):
    """Returns copies, best first, with `relevance_score` in their metadata."""

    # What the model reads of a document: its text, or a `Path`, an image or a list made from its metadata.
    content: Callable[[Document], Any] = attrgetter("page_content")
    # Where the metadata holds the retriever's score, to fuse it with the model's.
    retriever_score_key: str | None = None

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        documents = as_list("documents", documents)
        return _ranked(documents, self.reranker.rank(query, **self._request(documents)))

    async def acompress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        documents = as_list("documents", documents)
        return _ranked(documents, await self.reranker.arank(query, **self._request(documents)))

    def _request(self, documents: Sequence[Document]) -> dict[str, Any]:
        key, read = self.retriever_score_key, attrgetter("id") if self.by_id else self.content
        scores = None if key is None else [document.metadata.get(key) for document in documents]
        return self._arguments([read(document) for document in documents], scores)


def _ranked(documents: Sequence[Document], results: Sequence[Result]) -> list[Document]:
    ranked = []
    for result in results:
        document = documents[result.index]
        metadata = document.metadata | {"relevance_score": result.score}
        metadata |= {} if result.page is None else {"best_page": result.page}
        metadata |= {"truncated": True} if result.truncated else {}
        ranked.append(document.model_copy(update={"metadata": metadata}))
    return ranked
