"""What LangChain's and LlamaIndex's adapters share, since both libraries build on pydantic."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from skimrank_engine.api.files import Document
from skimrank_engine.api.values import Result
from skimrank_engine.errors import SkimrankError
from skimrank_engine.settings import Mode

from ..client import Client
from ..places import Place, locate

_UNPAGED = {".csv", ".docm", ".docx", ".htm", ".html", ".json", ".jsonl", ".md", ".rst", ".tsv", ".txt", ".xhtml"}


class Asked(NamedTuple):
    query: Document
    candidates: Sequence[Any]  # documents; or under `by_id` ids, and under `by_source` some are places
    retriever_scores: Sequence[Any] | None


class _Call(NamedTuple):
    owners: list[int]  # for each of its ids or documents, the position of the candidate that it stands for
    arguments: dict[str, Any]


class RerankFields(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    reranker: Any = Field(exclude=True, description="A Reranker, a Client, or a server's URL.")
    top_n: int | None = Field(default=None, ge=0, description="None keeps all.")
    mode: Mode | None = Field(default=None, description="None is exact, or a server's own default.")
    instruction: str | None = None
    by_id: bool = Field(default=False, description="Score what the reranker has indexed under each candidate's id.")
    by_source: bool = Field(default=False, description="Score the stored page that each candidate's metadata names.")
    root: str | Path | None = Field(default=None, description="The indexed folder, as the metadata spells it.")
    prefix: str = Field(default="", description="That of the ids, if the folder was indexed with one.")
    skip_unknown: bool = Field(default=False, description="Leave out candidates that are not stored.")
    lower_is_better: bool = Field(default=False, description="The retriever's scores are distances.")
    fusion_weight: float | None = None

    @field_validator("reranker")
    @classmethod
    def _connect(cls, reranker: object) -> object:
        """`Reranker` is not named here, since importing it would load torch beside a client too."""
        if isinstance(reranker, str):
            return Client(reranker)
        if not hasattr(reranker, "arank"):
            raise ValueError("give a Reranker, a Client or a server's URL")
        return reranker

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if self.by_id and self.by_source:
            raise ValueError("choose by_id or by_source, not both")
        if (self.root or self.prefix) and not self.by_source:
            raise ValueError("root and prefix need by_source=True")
        return self

    def _is_by_source(self, source: object) -> bool:
        """A file with no pages would give all its chunks one score, so each of those is read as it is."""
        return self.by_source and PurePath(str(source)).suffix.lower() not in _UNPAGED

    def _place(self, name: str, source: object, page: int | None = None, label: str | None = None) -> Place:
        if not isinstance(source, str | os.PathLike):
            raise SkimrankError(f"{name}: its metadata names no file")
        source = os.fspath(source)
        if self.root is None:
            # A path that exists here is completed, as the store completes those that it indexes.
            path = _complete(source) if os.path.lexists(source) else PurePath(os.path.normpath(source))
            return Place(source, path.as_posix(), page, label)
        path = _complete(source)
        root = Path(os.path.realpath(Path(self.root).expanduser()))
        if not path.is_relative_to(root):
            raise SkimrankError(f"{name}: {source!r} is not inside the root {str(self.root)!r}")
        inside = path.relative_to(root).as_posix()
        return Place(inside, inside, page, label)

    def _rank(self, asked: Asked) -> list[Result]:
        """One result for each candidate that is kept, with `index` as its position."""
        calls = self._calls(asked)
        return self._best(calls, [self.reranker.rank(asked.query, **call.arguments) for call in calls])

    async def _arank(self, asked: Asked) -> list[Result]:
        calls = await asyncio.to_thread(self._calls, asked)
        return self._best(calls, [await self.reranker.arank(asked.query, **call.arguments) for call in calls])

    def _calls(self, asked: Asked) -> list[_Call]:
        """Stored pages and inline texts cannot share a call."""
        candidates = list(enumerate(asked.candidates))
        places = {position: each for position, each in candidates if isinstance(each, Place)}
        others = [(position, each) for position, each in candidates if position not in places]
        located = zip(places, self._located(list(places.values())) if places else [], strict=True)
        pages = [(position, id_) for position, ids in located for id_ in ids]
        kinds = [("ids", pages), ("ids" if self.by_id else "documents", others)]
        return [self._call(kind, owned, asked.retriever_scores) for kind, owned in kinds if owned]

    def _call(self, kind: str, owned: Sequence[tuple[int, Any]], scores: Sequence[Any] | None) -> _Call:
        owners = [position for position, _ in owned]
        arguments = {
            kind: [candidate for _, candidate in owned],
            "instruction": self.instruction,
            "retriever_scores": None if scores is None else [scores[owner] for owner in owners],
            "lower_is_better": self.lower_is_better,
            "fusion_weight": self.fusion_weight,
            "skip_unknown": self.skip_unknown,
        }
        return _Call(owners, arguments | ({"mode": self.mode} if self.mode else {}))

    def _located(self, places: Sequence[Place]) -> list[list[Any]]:
        if isinstance(self.reranker, Client):
            return self.reranker.locate(places, self.prefix, self.skip_unknown)
        return locate(self.reranker.engine, places, self.prefix, self.skip_unknown)

    def _best(self, calls: Sequence[_Call], rankings: Sequence[Sequence[Result]]) -> list[Result]:
        """Scores of two calls can be compared, since even fused ones keep the scale of the model's."""
        best: dict[int, Result] = {}
        for call, results in zip(calls, rankings, strict=True):
            for result in results:
                result.index = call.owners[result.index]
                best.setdefault(result.index, result)
        return sorted(best.values(), key=lambda result: -result.score)[: self.top_n]

    def _findings(self, result: Result) -> dict[str, object]:
        """For the metadata."""
        findings: dict[str, object] = {}
        if result.page is not None:
            findings["best_page"] = result.page
        if self.by_source and result.id is not None:
            findings["stored_id"] = result.id
        if result.truncated:
            findings["truncated"] = True
        return findings


def whole_number(name: str, value: Any) -> int:
    """Vector stores give a number back as a float, or as a string."""
    try:
        if float(value).is_integer():
            return int(float(value))
    except (TypeError, ValueError):
        pass
    raise SkimrankError(f"{name}: its page is not a whole number; got {value!r}")


def _complete(source: str) -> Path:
    path = Path(source).expanduser()
    return Path(os.path.realpath(path.parent), path.name)
