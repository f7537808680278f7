"""The documents as the first stage and the teacher read them, and as the store keeps them."""

from collections.abc import Collection, Iterator, Mapping

from ...datasets.bm25 import bm25_run
from ...datasets.trec import Run
from ...documents.plan import searchable_text
from ...documents.source import Document, Limits, Source, document_name, read_source
from ...errors import SkimrankError, blame, listed
from ...scoring.pipeline import Pipeline
from ..indexing.indexer import Indexer
from ..indexing.surveying import Documents, survey


class Pool:
    """The documents that one set of queries draws its candidates from."""

    def __init__(self, documents: Mapping[str, Document] | Documents, limits: Limits) -> None:
        if isinstance(documents, Iterator):
            raise SkimrankError("training reads the documents more than once; give a list or a mapping")
        self._documents: Documents = documents.items() if isinstance(documents, Mapping) else documents
        self._limits = limits
        if survey(self._documents)[0] < 2:
            raise SkimrankError("training and evaluation each need at least two documents")

    def search(self, queries: Mapping[str, str], depth: int) -> Run:
        texts = {id_: text_of(self._source(id_, document), id_, self._limits) for id_, document in self._documents}
        return bm25_run(texts, queries, depth)

    def store(self, pipeline: Pipeline, ids: Collection[str]) -> None:
        """Encodes what the store lacks. Unlike indexing, it never replaces a document."""
        held = pipeline.store.catalogue.sources_of(list(ids))
        wanted = set(ids)

        def chosen() -> Iterator[tuple[str, Document]]:
            return (item for item in self._documents if item[0] in wanted)

        keys = {id_: self._source(id_, document).key for id_, document in chosen()}
        if missing := [id_ for id_ in ids if id_ not in keys]:
            raise SkimrankError(f"the qrels, run or scores name documents that the corpus lacks: {listed(missing)}")
        if changed := [id_ for id_, key in held.items() if keys[id_] != key]:
            raise SkimrankError(f"the store holds other documents under the ids {listed(changed)}")
        indexer = Indexer(pipeline, None)
        indexer.run(chosen(), indexer.estimate(*survey(chosen())).documents)

    def _source(self, id_: str, document: Document) -> Source:
        return read_source(document, document_name(document, repr(id_)), self._limits)


def text_of(source: Source, id_: str, limits: Limits) -> str:
    with blame(repr(id_), SkimrankError):
        text = searchable_text(source, limits.pages).strip()
    if not text and any(item.kind != "text" for item in source.items):
        raise SkimrankError(f"{id_!r} has no text for BM25 or a teacher to read; give a run and the teacher's scores")
    return text
