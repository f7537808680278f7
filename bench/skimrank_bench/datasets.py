"""Judged collections in BEIR's and ViDoRe's layouts, from a folder or the Hugging Face Hub."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from skimrank_engine.datasets import tables
from skimrank_engine.datasets.bm25 import bm25_run
from skimrank_engine.datasets.queries import read_queries
from skimrank_engine.datasets.rows import COLUMNS, row_document
from skimrank_engine.datasets.trec import read_qrels
from skimrank_engine.documents.source import Document
from skimrank_engine.errors import SkimrankError, listed
from skimrank_engine.models.hub_client import answers, explained

# In ViDoRe, a page's `doc_id` is the file that it came from, and its `markdown` is for text retrievers.
_COLUMNS = COLUMNS | {
    "id": ("corpus_id", "image_filename", *COLUMNS["id"]),
    "transcript": ("markdown",),
    "query": ("query",),
}


class Item(NamedTuple):
    id: str
    document: Document
    text: str  # for BM25 and text rerankers; a page may have none


class Dataset:
    """`queries` holds only the judged ones, in their file's order. The corpus is read afresh on each pass."""

    def __init__(
        self,
        name: str,
        split: str = "test",
        subset: str | None = None,
        qrels: Path | None = None,
        encoding: str = "utf-8",
    ) -> None:
        self._encoding = encoding
        self._folder, self._split, self._subset = _folder(name, subset), split, subset
        self.name = Path(name).resolve().name
        self._corpus = self._tables("corpus")
        self._most_documents: int | None = None
        self.qrels: dict[str, dict[str, float]] = {}
        queries: dict[str, str] = {}
        if self._corpus:
            for path in self._required("queries"):
                queries |= read_queries(path, encoding=encoding)
            for path in [qrels] if qrels else self._required("qrels"):
                for query, grades in read_qrels(path, encoding=encoding).items():
                    self.qrels.setdefault(query, {}).update(grades)
        else:
            self._corpus = self._tables("data") or self._required("corpus")
            queries = self._read_questions()
            self.qrels = read_qrels(qrels, encoding=encoding) if qrels else self.qrels
        self.queries = {id_: text for id_, text in queries.items() if id_ in self.qrels}
        if not self.queries:
            raise SkimrankError(f"{name}: no query has a judgement; the ids of the queries and the qrels differ")

    def keep_first(self, documents: int) -> None:
        """Leaves only the queries that one of these documents is relevant to."""
        self._most_documents = documents
        ids = {item.id for item in self}
        self.qrels = {query: {id_: own[id_] for id_ in own.keys() & ids} for query, own in self.qrels.items()}
        self.queries = {id_: text for id_, text in self.queries.items() if max(self.qrels[id_].values(), default=0) > 0}

    def __iter__(self) -> Iterator[Item]:
        return islice(self._items(), self._most_documents)

    def items(self, ids: Collection[str]) -> dict[str, Item]:
        wanted = set(ids)
        found = {item.id: item for item in self if item.id in wanted}
        if missing := sorted(wanted - found.keys()):
            raise SkimrankError(f"{self.name}: the corpus lacks the candidates {listed(missing)}")
        return found

    def bm25(
        self, queries: Mapping[str, str], depth: int, k1: float = 1.5, b: float = 0.75
    ) -> dict[str, dict[str, float]]:
        texts = {item.id: item.text for item in self}
        if any(texts.values()):
            return bm25_run(texts, queries, depth, k1, b)
        if len(texts) > depth:
            raise SkimrankError(
                f"{self.name}: its pages have no text for BM25; give a first-stage run, or rank all {len(texts)} pages"
            )
        return {query: dict.fromkeys(texts, 0.0) for query in queries}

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
            for row in tables.read_table(path, _COLUMNS, ("text", "image", "file"), ("id", "text"), self._encoding):
                yield row, path.parent

    def _read_questions(self) -> dict[str, str]:
        """ViDoRe's first layout is one table: a page, and a question that it answers or none."""
        ids: dict[str, str] = {}
        for row, _ in self._rows():
            if (query := row.text("query")) not in ("", "None"):
                self.qrels.setdefault(ids.setdefault(query, str(len(ids))), {})[row.required("id")] = 1
        return {id_: query for query, id_ in ids.items()}

    def _tables(self, part: str) -> list[Path]:
        """`part.jsonl`, or the shards of this split in the folder `part`."""
        part = f"{self._subset}-{part}" if self._subset else part
        whole = [path for path in sorted(self._folder.glob(f"{part}.*")) if path.suffix in tables.SUFFIXES]
        shards = [path for path in sorted(self._folder.glob(f"{part}/*")) if path.suffix in tables.SUFFIXES]
        named = [path for path in shards if re.split(r"[-.]", path.name)[0] in (self._split, part)]
        return whole[:1] or [path for path in named if path.suffix == named[0].suffix]

    def _required(self, part: str) -> list[Path]:
        if not (paths := self._tables(part)):
            raise SkimrankError(f"{self._folder}: has no {part} table for the split {self._split!r}")
        return paths


def _folder(name: str, subset: str | None) -> Path:
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise SkimrankError(f"{name}: no such folder")
    from huggingface_hub import snapshot_download

    patterns = subset and f"{subset}-*"
    with explained(name):
        offline = not answers(name, "dataset")
        return Path(snapshot_download(name, repo_type="dataset", allow_patterns=patterns, local_files_only=offline))
