"""Judged collections in the layouts of BEIR, MTEB and ViDoRe, read as their own loaders read them."""

from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from skimrank_engine.base.hashing import digest
from skimrank_engine.base.page_ids import split_page
from skimrank_engine.datasets import queries, tables, trec
from skimrank_engine.datasets.bm25 import bm25_among, bm25_run
from skimrank_engine.datasets.rows import COLUMNS, row_document
from skimrank_engine.documents.source import Document
from skimrank_engine.errors import SkimrankError, listed

from .layouts import Repository

# In ViDoRe, a page's `doc_id` is the file that it came from, and its `markdown` is for text retrievers.
_COLUMNS = COLUMNS | {
    "id": ("corpus_id", "_id", "image_filename", *COLUMNS["id"]),
    "transcript": ("markdown", "text_description"),
    "query": ("query",),
}
_SINGLE_TABLE_COLUMNS = _COLUMNS | {"id": ("image_filename", *_COLUMNS["id"])}
_QUERY_COLUMNS = queries.COLUMNS | {name: (name,) for name in ("instruction", "language", "image")}
_LIST_COLUMNS = {"query": trec.COLUMNS["query"], "documents": ("corpus_ids",)}
_INSTRUCTION_COLUMNS = {"query": (*trec.COLUMNS["query"], "_id"), "instruction": ("instruction",)}


class Item(NamedTuple):
    id: str
    document: Document
    text: str  # for BM25 and text rerankers; a page may have none


def owner_of(id_: str, documents: Collection[str]) -> str:
    """The document that a candidate is, or is a page of."""
    page = None if id_ in documents else split_page(id_)
    return page[0] if page else id_


class Dataset:
    """`queries` holds only the judged ones, in their file's order. The corpus is read afresh on each pass.

    `subset` is a language or another part: one with tables of its own, or a value of the queries' `language`.
    """

    def __init__(
        self,
        name: str,
        split: str | None = None,
        subset: str | None = None,
        qrels: Path | None = None,
        encoding: str = "utf-8",
    ) -> None:
        self.name = Path(name).resolve().name + (f"-{subset}" if subset else "")
        self.languages: list[str] = []  # of the queries, where they say
        self.top_ranked: dict[str, list[str]] = {}  # each query's candidates, where the collection gives them
        self._repository = Repository(name)
        self._split = split
        self._encoding = encoding
        self._most_documents: int | None = None
        has_own_tables = subset and self._repository.table([f"{subset}-queries"], split)
        self._prefix = f"{subset}-" if has_own_tables else ""
        self._columns = _COLUMNS
        self._corpus = self._table("corpus") or self._repository.table(["corpus"], split)
        if self._corpus:
            self.qrels = self._read_qrels([qrels] if qrels else self._qrels_table())
            self.queries = self._read_queries(None if has_own_tables else subset)
            self.top_ranked = self._read_lists()
        else:
            self._read_single_table(subset, qrels)
        if not self.queries:
            raise SkimrankError(f"{name}: no query has a judgement; the ids of the queries and the qrels differ")

    def keep_first(self, documents: int) -> None:
        """Leaves only the queries that one of these documents is relevant to."""
        self._most_documents = documents
        ids = {item.id for item in self}
        for query, grades in self.qrels.items():
            self.qrels[query] = {id_: grade for id_, grade in grades.items() if owner_of(id_, ids) in ids}
        self.queries = {id_: text for id_, text in self.queries.items() if max(self.qrels[id_].values(), default=0) > 0}

    def __iter__(self) -> Iterator[Item]:
        return islice(self._items(), self._most_documents)

    def items(self, ids: Collection[str]) -> dict[str, Item]:
        """For one page of a document, as in `deck.pdf#page=3`, the item is the document's."""
        wanted = {*ids, *(owner_of(id_, ()) for id_ in ids)}
        found = {item.id: item for item in self if item.id in wanted}
        owners = {id_: owner_of(id_, found) for id_ in sorted(ids)}
        self._check_has(set(owners.values()), found)
        return {id_: found[owner] for id_, owner in owners.items()}

    def bm25(
        self, queries: Mapping[str, str], depth: int | None, k1: float = 1.5, b: float = 0.75
    ) -> dict[str, dict[str, float]]:
        """Among a query's `top_ranked` where there are such, and then `depth` may be None for all of them."""
        texts = {item.id: item.text for item in self}
        if self.top_ranked:
            lists = {query: self._shuffled_list(query, texts) for query in queries}
            run = bm25_among(texts, queries, lists, k1, b)
        elif any(texts.values()):
            return bm25_run(texts, queries, depth or len(texts), k1, b)
        else:
            run = dict.fromkeys(queries, dict.fromkeys(texts, 0.0))
        most = max(map(len, run.values()), default=0)
        if most > (depth or most) and not any(texts.values()):
            raise SkimrankError(
                f"{self.name}: its pages have no text for BM25; give a first-stage run, or rank all {most} pages"
            )
        return {query: dict(islice(scores.items(), depth)) for query, scores in run.items()}

    def _shuffled_list(self, query: str, corpus: Collection[str]) -> list[str]:
        """A list may start with its relevant documents, so its order must not break ties."""
        ids = self.top_ranked.get(query, [])
        if not self._most_documents:
            self._check_has(ids, corpus)
        return sorted((id_ for id_ in ids if id_ in corpus), key=lambda id_: digest(query, id_))

    def _check_has(self, ids: Collection[str], corpus: Collection[str]) -> None:
        if missing := sorted(id_ for id_ in ids if id_ not in corpus):
            raise SkimrankError(f"{self.name}: the corpus lacks the candidates {listed(missing)}")

    def _items(self) -> Iterator[Item]:
        seen = set()
        for row, folder in self._rows():
            if (id_ := row.required("id")) in seen:
                if "query" in row.fields:  # a page is repeated for each question about it
                    continue
                raise SkimrankError(f"{row.where}: duplicate id {id_!r}")
            seen.add(id_)
            document = row_document(row, folder, self._encoding)
            # A page is ranked by its picture alone, as ViDoRe has it.
            page, text = document if isinstance(document, list) else (document, document)
            yield Item(id_, page, text if isinstance(text, str) else row.text("transcript"))

    def _rows(self) -> Iterator[tuple[tables.Row, Path]]:
        for path in self._corpus:
            for row in tables.read_table(
                path, self._columns, ("text", "image", "file"), ("id", "text"), self._encoding
            ):
                yield row, path.parent

    def _read_single_table(self, subset: str | None, qrels: Path | None) -> None:
        """ViDoRe's first layout: a page, and a question that it answers or none. A question's last page holds."""
        self._columns = _SINGLE_TABLE_COLUMNS
        self._corpus = [] if subset else self._repository.table(["default"], self._split, strict=True)
        if not self._corpus:
            raise self._lacks("corpus", subset)
        pages = {row.text("query"): row.required("id") for row, _ in self._rows()}
        asked = {str(number): query for number, query in enumerate(q for q in pages if q not in ("", "None"))}
        self.qrels = self._read_qrels([qrels]) if qrels else {id_: {pages[query]: 1} for id_, query in asked.items()}
        self.queries = {id_: query for id_, query in asked.items() if id_ in self.qrels}

    def _read_qrels(self, paths: list[Path]) -> dict[str, dict[str, float]]:
        qrels: dict[str, dict[str, float]] = {}
        for path in paths:
            for query, grades in trec.read_qrels(path, encoding=self._encoding).items():
                qrels.setdefault(query, {}).update(grades)
        return qrels

    def _read_queries(self, language: str | None) -> dict[str, str]:
        if not (paths := self._table("queries", "query")):
            raise self._lacks("queries", language)
        shards = (queries.query_rows(path, _QUERY_COLUMNS, self._encoding) for path in paths)
        rows = {id_: row for shard in shards for id_, row in shard.items() if id_ in self.qrels}
        self.languages = sorted({row.text("language") for row in rows.values()} - {""})
        if language:
            rows = {id_: row for id_, row in rows.items() if row.text("language").lower() == language.lower()}
            if not rows:
                raise self._lacks("queries", language)
            self.languages = [language]
        apart = {row.required("query"): row for row in self._optional_rows("instruction", _INSTRUCTION_COLUMNS)}
        return {id_: _query_text(row, apart.get(id_, row).text("instruction")) for id_, row in rows.items()}

    def _read_lists(self) -> dict[str, list[str]]:
        lists = {}
        for row in self._optional_rows("top_ranked", _LIST_COLUMNS):
            if not isinstance(ids := row.fields.get("documents"), list):
                raise SkimrankError(f"{row.where}: corpus-ids must be a list")
            lists[row.required("query")] = list(dict.fromkeys(str(id_).strip() for id_ in ids))
        return lists

    def _optional_rows(self, name: str, columns: Mapping[str, tuple[str, ...]]) -> Iterator[tables.Row]:
        for path in self._table(name):
            yield from tables.read_table(path, columns, ("query",), encoding=self._encoding)

    def _qrels_table(self) -> list[Path]:
        """Only the judgements say which queries a split has, so no other split stands in for a named one."""
        paths = self._table("qrels", "default", strict=True) or self._repository.judgements_beside(self._split)
        if not paths:
            raise self._lacks("qrels", None)
        return paths

    def _table(self, *names: str, strict: bool = False) -> list[Path]:
        return self._repository.table([self._prefix + name for name in names], self._split, strict)

    def _lacks(self, table: str, subset: str | None) -> SkimrankError:
        lack = f"no subset {subset!r}" if subset else f"no {self._prefix}{table} table"
        subsets = [] if self._prefix else self.languages or self._repository.subsets()
        advice = f"; --subset takes {listed(subsets, 50)}" if subsets else ""
        return SkimrankError(f"{self._repository.name}: has {lack}{advice}")


def _query_text(row: tables.Row, instruction: str) -> str:
    """MTEB puts the instruction after the query, for every system."""
    if row.fields.get("image"):
        raise SkimrankError(f"{row.where}: the query has an image, and only text queries are evaluated")
    return f"{row.required('text')} {instruction}".strip()
