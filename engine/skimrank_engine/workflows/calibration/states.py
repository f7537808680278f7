"""What calibration measures: `exact`'s margins, and a route's states at several depths in one pass."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, count

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from skimrank_kernels.readout import pooled_states

from ...base.streams import batches
from ...errors import NotFiniteError
from ...models.prompts import Prompt
from ...pairs.corpus import Candidate, Owners, owners_of
from ...pairs.windows import NO_DOCUMENT, Window
from ...runtime.interface import Pair
from ...runtime.native import Runner
from ...runtime.scheduler import Stage
from ...scoring.pipeline import Pipeline
from ...scoring.routes import Route, Work
from .ridge import Design

Advance = Callable[[int], object]  # is told how many more pairs are done
States = NDArray[np.float32]


@dataclass(frozen=True)
class Sample:
    """A query with the windows of its candidates. Its rows, in the arrays below, follow those of the one before."""

    query: str
    candidates: list[Candidate]
    windows: list[Window]
    counts: list[int]  # of each candidate's windows

    @cached_property
    def owners(self) -> Owners:
        return owners_of(self.candidates)

    @property
    def starts(self) -> list[int]:
        return list(accumulate(self.counts[:-1], initial=0))

    def best_parts(self, margins: ArrayLike) -> NDArray[np.float64]:
        """From each window's margin to each candidate's."""
        return np.maximum.reduceat(np.asarray(margins, np.float64), self.starts)


def design_of(samples: Sequence[Sample], **options: bool) -> Design:
    """Documents are told apart by content, so a copy under another id is held out with its original."""
    return Design([[window.source for window in sample.windows] for sample in samples], **options)


def exact_margins(pipeline: Pipeline, samples: Sequence[Sample], instruction: str, advance: Advance) -> States:
    """[rows]"""
    margins: list[float] = []
    for sample in samples:
        route, prompt = pipeline.router.choose(sample.query, instruction, None)
        work = route.work(prompt, sample.windows, sample.owners, pipeline.batch_tokens)
        for batch in pipeline.scorer.run(pipeline.backend.stage(route.exit), work):
            margins += batch
            advance(len(batch))
    return _finite(np.array(margins, np.float32))


@dataclass(frozen=True)
class Pass:
    """One run over all the samples."""

    route: Route
    runner: Runner
    depths: range  # at which the states are kept
    prompts: Sequence[Prompt]  # each sample's
    pairs: Iterable[tuple[int, Pair]]  # each with its row, in any order
    prepare: Callable[[Sequence[Pair]], Sequence[Pair]] = list  # a batch, on the device's thread


def run_pass(pipeline: Pipeline, pass_: Pass, rows: int, advance: Advance) -> tuple[States, States]:
    """[rows, depths, 2, hidden] for the windows, and [queries, depths, 2, hidden] for each query with no document."""
    route = pass_.route
    budget = pipeline.batch_tokens
    blanks = [(rows + index, Pair(prompt, NO_DOCUMENT)) for index, prompt in enumerate(pass_.prompts)]
    order: list[int] = []

    def tokens(item: tuple[int, Pair]) -> int:
        prompt, window, _, _ = item[1]
        return route.costs(prompt, [window], budget)[0] + (0 if route.prefixes else len(prompt.head))

    def work() -> Iterator[Work]:
        for group in (blanks, pass_.pairs):
            for batch in batches(group, tokens, budget):
                order.extend(row for row, _ in batch)
                yield Work([pair for _, pair in batch], budget)

    hidden = pipeline.model.description.decoder.hidden
    states = np.empty((rows + len(blanks), len(pass_.depths), 2, hidden), np.float32)
    done = 0
    for batch in pipeline.scorer.run(Stage("calibrate", budget, partial(_launch, pass_)), work()):
        filled = order[done : done + len(batch)]
        states[filled] = _finite(np.stack(batch))
        advance(sum(row < rows for row in filled))
        done += len(batch)
    return states[:rows], states[rows:]


def _launch(pass_: Pass, pairs: Sequence[Pair]) -> Callable[[], Sequence[States]]:
    model = pass_.runner.model
    batch = pass_.runner.pack(pass_.prepare(pairs)).batch
    spans = batch.spans.cpu()
    reached = count(batch.first + 1)
    by_depth = []

    def pool(x: Tensor, delta: Tensor) -> None:
        if next(reached) in pass_.depths:
            by_depth.append(pooled_states(x, delta, spans, model.description.eps))

    model.decoder.run(batch, pass_.depths[-1], on_state=pool)
    download = model.placement.download([torch.stack(by_depth, dim=1)])
    return lambda: list(download.wait()[0].numpy())


def _finite(values: States) -> States:
    if not np.isfinite(values).all():
        raise NotFiniteError("the model's states are not finite; try a wider dtype")
    return values
