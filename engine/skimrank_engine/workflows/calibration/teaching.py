"""A teacher's scores, as the targets that a readout is fitted to in place of `exact`'s."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice

import numpy as np

from ...base.streams import batches, progress_bar
from ...datasets.trec import Run
from ...documents.page_text import text_of_page
from ...documents.typesetting import is_blank
from ...errors import SkimrankError
from ...pairs.corpus import Candidate, Corpus
from ...pairs.windows import Window
from ...scoring.pipeline import Pipeline
from ..training.teacher_model import TeacherModel
from .lists import RankedList, judged
from .states import Sample, States, design_of

_PAIRS_A_STEP = 256
_KEPT_TEXTS = 4096  # each is asked for when it is drawn, and again when it is read


@dataclass(frozen=True)
class Teacher:
    name: str  # of a cross encoder, unless there are scores
    scores: Run | None = None
    cascades: bool = False  # whether `exact` may overrule a readout that was fitted to it


class WindowTexts:
    """What a cross encoder reads in each window's place."""

    def __init__(self, corpus: Corpus) -> None:
        self._stored_text = lru_cache(_KEPT_TEXTS)(
            lambda key, name, item, page: text_of_page(corpus.stored_source(key, name), item, page)
        )

    def __call__(self, candidate: Candidate, window: Window) -> str:
        item, page, start, end, _ = window.place
        if candidate.source:
            whole = text_of_page(candidate.source, item, page)
        else:
            whole = self._stored_text(window.source, candidate.name, item, page)
        return whole if page else whole[start:end]

    def readable(self, candidate: Candidate, drawn: list[Window], windows: list[Window]) -> list[Window]:
        """Those drawn that are more than a picture, or else the first of all that is. An empty text is read as such."""

        def is_readable(window: Window) -> bool:
            return not window.sheets or not is_blank(self(candidate, window))

        if readable := list(filter(is_readable, drawn)) or list(islice(filter(is_readable, windows), 1)):
            return readable
        raise SkimrankError(f"{candidate.name} has no text for the teacher to read; give a file of scores instead")


def read_by(teacher: TeacherModel, text: WindowTexts, pipeline: Pipeline, samples: Sequence[Sample]) -> States:
    """[rows]: its logit for the text of each window."""
    pairs = [(own.query, text(own.owners[window.source], window)) for own in samples for window in own.windows]
    logits: list[float] = []
    with closing(teacher), progress_bar("teacher", len(pairs), "pairs", pipeline.settings.progress) as bar:
        for chunk in batches(pairs, lambda _: 1, _PAIRS_A_STEP):
            logits += teacher.logits(chunk)
            bar.update(len(chunk))
    return np.array(logits, np.float32)


def looked_up(teacher: Teacher, lists: Sequence[RankedList]) -> States:
    """[candidates]"""
    scores = []
    for ranked in lists:
        for id_ in ranked.ids:
            if (score := judged((teacher.scores or {}).get(ranked.id, {}), id_)) is None:
                raise SkimrankError(f"{teacher.name} has no score for query {ranked.id!r} and document {str(id_)!r}")
            scores.append(score)
    if not np.isfinite(targets := np.array(scores, np.float32)).all():
        raise SkimrankError(f"{teacher.name} has a score that is not finite")
    return targets


def at_best_windows(samples: Sequence[Sample], exact: States) -> tuple[list[Sample], States]:
    """A score in a file is about a whole candidate, so it goes to the window that `exact` likes best."""
    narrowed = []
    margins = []
    for sample, own in zip(samples, design_of(samples).split(exact.astype(np.float64)), strict=True):
        best = sample.starts + np.array([part.argmax() for part in np.split(own, sample.starts[1:])])
        narrowed.append(replace(sample, windows=[sample.windows[row] for row in best], counts=[1] * len(best)))
        margins.append(own[best].astype(np.float32))
    return narrowed, np.concatenate(margins)
