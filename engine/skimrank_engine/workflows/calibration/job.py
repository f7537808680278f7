"""One call of `calibrate`: gather the lists, fit the readout, and save it."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from copy import copy
from dataclasses import dataclass, replace

from ...datasets.trec import Run
from ...documents.source import Source
from ...pairs.corpus import Corpus
from ...scoring.pipeline import Pipeline
from ...store.store import Addition, Store
from .calibrator import Calibrator
from .lists import RankedList, gather_lists
from .report import Calibration
from .teaching import Teacher
from .wishes import Search

_OUTLINE_BYTES = 256 << 20  # so that lists share them


@dataclass(frozen=True)
class CalibrationOptions:
    queries: Sequence[str] | Mapping[str, str] | None
    run: Run | None
    qrels: Run | None
    candidates: int
    max_queries: int
    search: Search
    instruction: str | None
    seed: int
    teacher: Teacher | None = None


def calibrate(
    pipeline: Pipeline, options: CalibrationOptions, documents: Mapping[str, Source] | None = None
) -> Calibration:
    """With `documents`, it fits on those in place of the store's, and keeps nothing of any that the store lacks."""
    calibrator = Calibrator(pipeline, options.search, options.instruction, options.teacher, options.seed)
    if documents is None:
        return calibrator.run(_lists(pipeline, options))
    try:
        return calibrator.run(_lists_of(documents, pipeline, options))
    finally:
        pipeline.forget(pipeline.store.discard(source.key for source in documents.values()))


def _lists(pipeline: Pipeline, options: CalibrationOptions) -> list[RankedList]:
    """With a teacher's scores and no run, the candidates are those that it scored, and there is no retriever."""
    run = options.teacher.scores if options.run is None and options.teacher else options.run
    lists = gather_lists(
        pipeline, options.queries, run, options.qrels, options.candidates, options.max_queries, options.seed
    )
    return lists if run is options.run else [replace(ranked, retriever_scores=None) for ranked in lists]


def _lists_of(documents: Mapping[str, Source], pipeline: Pipeline, options: CalibrationOptions) -> list[RankedList]:
    """Those that a store of just these documents gives."""
    store = Store(None)
    with closing(store.catalogue):
        additions = [Addition(id_, source, None) for id_, source in documents.items()]
        store.add(additions, pipeline.model.identity.layouts, [], replace=False)
        on_documents = copy(pipeline)
        on_documents.store = store
        on_documents.corpus = Corpus(pipeline.model, store, pipeline.corpus.limits, _OUTLINE_BYTES)
        lists = _lists(on_documents, options)
    sources = {source.key: source for source in documents.values()}
    for ranked in lists:
        for candidate in ranked.candidates:
            candidate.source = sources[candidate.outline.source]
    return lists
