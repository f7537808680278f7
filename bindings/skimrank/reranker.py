"""The Python API."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, Self, cast

import torch

from skimrank_engine.api.files import Document, DocumentFiles, Limits, Run, read_run
from skimrank_engine.api.values import IndexCounts, Listed
from skimrank_engine.engine import (
    AnyEngine,
    Calibration,
    CalibrationOptions,
    Documents,
    Engine,
    Estimate,
    IndexOptions,
    Search,
    Teacher,
    WeightRule,
)
from skimrank_engine.settings import (
    DEFAULT_CANDIDATES,
    DEFAULT_MODEL,
    DEFAULT_PATTERN,
    DEFAULT_QUERIES,
    Backend,
    Dtype,
    Mode,
    Order,
    Pattern,
    Settings,
    Tail,
    TextAs,
    check_range,
)

from .containers import Pairs, as_ids, as_queries
from .pending import Pending
from .querying import Querying


class Reranker(Querying):
    """Scores documents against a query. One instance can be shared between threads.

    A document is a `str` (always text, never a path or URL), a `Path`, a PIL image, the `bytes` of a PDF or an
    image, or a list of these that is one document in several parts. Bad input raises `SkimrankError`.

    `settings` are the other fields of `skimrank_engine.settings.Settings`; docs/api.md describes them all.
    """

    def __init__(
        self,
        model: str | Path = DEFAULT_MODEL,
        adapter: str | Path | None = None,
        store: str | Path | None = None,
        backend: Backend = "native",
        device: str | torch.device | None = None,
        dtype: Dtype | torch.dtype | None = None,
        text_as: TextAs | None = None,
        max_length: int | None = None,
        *,
        limits: Limits | None = None,
        **settings: Any,
    ) -> None:
        device = None if device is None else str(device)
        dtype = None if dtype is None else cast(Dtype, str(dtype).removeprefix("torch."))
        chosen = Settings(model, adapter, store, backend, device, dtype, text_as, max_length, **settings)
        self.engine = self._open(chosen, limits or Limits())
        self.pending = Pending(chosen.max_pending)
        self._close = weakref.finalize(self, self.engine.close)

    def index(
        self,
        documents: Mapping[str, Document] | Iterable[tuple[str, Document]],
        *,
        instruction: str | None = None,
        replace: bool = False,
        prefixes: bool = False,
        prune: bool = False,
        on_estimate: Callable[[Estimate], object] | None = None,
    ) -> IndexCounts:
        """Encodes and stores documents by id. What is stored is not encoded again.

        An id that you name replaces any document that had it. One from `DocumentFiles` replaces only what came from
        the same file, unless `replace` is set; otherwise `IdConflictError` is raised, and nothing is indexed.
        `prune` then removes the documents whose file or row has gone from those files' sources.

        If some cannot be read, the rest are indexed and then `IndexingError` names them. Once there is a readout for
        `instruction`, this also stores the prefixes for `fast` mode. With `prefixes` it stores those of `exact`,
        which are large.
        """
        options = IndexOptions(instruction, replace, prefixes, prune)
        return self.engine.index(self._rereadable(documents), options, on_estimate)

    def calibrate(
        self,
        queries: Sequence[str] | Mapping[str, str] | None = None,
        *,
        run: Run | None = None,
        qrels: Run | None = None,
        candidates: int = DEFAULT_CANDIDATES,
        max_queries: int = DEFAULT_QUERIES,
        target: float | None = None,
        order: Order | None = None,
        depth: int | None = None,
        keep: float | None = None,
        pattern: Pattern = DEFAULT_PATTERN,
        pool_mean: bool = True,
        fusion_weight: float | WeightRule | None = None,
        instruction: str | None = None,
        seed: int = 0,
        max_loss: float | None = None,
        max_bytes: int | None = None,
        teacher: str | Path | Run | None = None,
        allow_cascade: bool = False,
        first: int | None = None,
        tail: Tail | None = None,
        components: int | None = None,
        int8: bool | None = None,
    ) -> Calibration:
        """Fits the readout for `fast` and `cascade` on indexed documents, and saves it in the store.

        It picks the cheapest setting whose agreement with `exact` reaches `target`, or raises `CalibrationError`. With
        `qrels` and no `target`, it picks the cheapest whose NDCG is within `max_loss` points of `exact`'s. Candidates
        come from `run`, else from BM25. `max_bytes` is a budget for each document.

        `teacher` is a cross encoder, or scores in a file or a mapping. The readout is then fitted to it in place of
        `exact`, and its logits are on the teacher's scale; `cascade` needs `allow_cascade`.

        `order`, `depth`, `keep`, `first`, `tail`, `components` and `int8` narrow the search. A named `depth` is taken
        as it is, unless `target` or `max_loss` is given. The saved fusion weight changes only with `qrels` or
        `fusion_weight`: a number, "estimate" for the estimate without labels, or "default" for none.
        """
        lean = first, tail, components, int8
        search = Search(target, order, depth, keep, pattern, pool_mean, fusion_weight, *lean, max_loss, max_bytes)
        taught = None if teacher is None else _as_teacher(teacher, allow_cascade)
        options = CalibrationOptions(
            as_queries(queries), run, qrels, candidates, max_queries, search, instruction, seed, taught
        )
        return self.engine.calibrate(options)

    def delete(self, ids: Iterable[str]) -> None:
        """Removes documents and everything derived from them. If an id is unknown, none is removed."""
        self.engine.delete(as_ids(ids))

    def ids(self) -> Iterator[str]:
        """Of the indexed documents, in sorted order."""
        # As a generator, this keeps the reranker alive, and so its store open.
        yield from self.engine.ids()

    def documents(self, after: str = "", limit: int = 1000, prefix: str = "") -> list[Listed]:
        """Ids in order, with their pages and origins: the first `limit` that follow `after` and start with `prefix`."""
        check_range("limit", limit, 1)
        return self.engine.documents(after, limit, prefix)

    def count(self) -> int:
        """Of the indexed documents."""
        return self.engine.count()

    def warm_up(self, mode: Mode = "exact", instruction: str | None = None) -> None:
        """Loads and compiles what this mode needs, which the first query would otherwise wait for."""
        self.engine.warm_up(mode, instruction)

    def close(self) -> None:
        self._close()

    def _open(self, settings: Settings, limits: Limits) -> AnyEngine:
        return Engine(settings, limits)

    def _rereadable(self, documents: object) -> Documents:
        return documents if isinstance(documents, DocumentFiles) else Pairs(documents)

    def __copy__(self) -> Self:
        """Frameworks copy the objects that hold a reranker. The copies share it, as threads do."""
        return self

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} holds a model, threads and an open store, so it cannot be pickled; "
            "make one in each process, with the same `store`"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _as_teacher(teacher: str | Path | Run, cascades: bool) -> Teacher:
    if isinstance(teacher, Mapping):
        return Teacher("the given scores", teacher, cascades)
    path = Path(teacher).expanduser()
    if path.is_file():
        return Teacher(path.name, read_run(path), cascades)
    return Teacher(str(teacher), None, cascades)
