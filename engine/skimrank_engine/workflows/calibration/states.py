"""What calibration measures: the teacher's margins, and a route's states at every depth in one pass."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimrank_kernels.readout import pooled_states

from ...base.streams import batches
from ...errors import NotFiniteError
from ...models.prompts import Prompt
from ...pairs.corpus import Candidate, Owners
from ...pairs.windows import NO_DOCUMENT, Window
from ...runtime.interface import Exit, Pair
from ...runtime.packing import pack
from ...runtime.scheduler import Stage
from ...scoring.pipeline import Pipeline
from ...scoring.prefixes import Prefixes
from ...scoring.routes import Route, Work
from .ridge import Design

States = NDArray[np.float32]


@dataclass(frozen=True)
class Sample:
    """A query with the windows of its candidates. Its rows, in the arrays below, follow those of the one before."""

    query: str
    windows: list[Window]
    owners: Owners


def design_of(samples: Sequence[Sample], **options: bool) -> Design:
    """Documents are told apart by content, so a copy under another id is held out with its original."""
    return Design([[window.source for window in sample.windows] for sample in samples], **options)


def teacher_margins(
    pipeline: Pipeline, samples: Sequence[Sample], instruction: str, advance: Callable[[int], object]
) -> States:
    """[rows], from `exact` mode."""
    margins: list[float] = []
    for sample in samples:
        route, prompt = pipeline.router.choose(sample.query, instruction, None)
        work = route.work(prompt, sample.windows, sample.owners, pipeline.batch_tokens)
        for batch in pipeline.scorer.run(pipeline.backend.stage(route.exit), work):
            margins += batch
            advance(len(batch))
    return _finite(np.array(margins, np.float32))


def route_states(
    pipeline: Pipeline, samples: Sequence[Sample], route: Route, advance: Callable[[int], object]
) -> tuple[States, States]:
    """[rows, depths, 2, hidden] for the windows, and [queries, depths, 2, hidden] for each query with no document."""
    prompts = [route.prompt(sample.query) for sample in samples]
    rows = sum(len(sample.windows) for sample in samples)
    budget = pipeline.batch_tokens
    blanks = [(rows + index, Pair(prompt, NO_DOCUMENT)) for index, prompt in enumerate(prompts)]
    if route.prefixes:
        pairs = _document_major(route.prefixes, samples, prompts, budget)
    else:
        pairs = _query_major(route, samples, prompts, budget)
    order: list[int] = []

    def tokens(item: tuple[int, Pair]) -> int:
        prompt, window, _, _ = item[1]
        return route.costs(prompt, [window], budget)[0] + (0 if route.prefixes else len(prompt.head))

    def work() -> Iterator[Work]:
        for group in (blanks, pairs):
            for batch in batches(group, tokens, budget):
                order.extend(row for row, _ in batch)
                yield Work([pair for _, pair in batch], budget)

    hidden = pipeline.model.description.decoder.hidden
    states = np.empty((rows + len(samples), route.exit.depth, 2, hidden), np.float32)
    done = 0
    for batch in pipeline.scorer.run(Stage("calibrate", budget, partial(_launch, pipeline, route.exit)), work()):
        filled = order[done : done + len(batch)]
        states[filled] = _finite(np.stack(batch))
        advance(sum(row < rows for row in filled))
        done += len(batch)
    return states[:rows], states[rows:]


def _document_major(
    prefixes: Prefixes, samples: Sequence[Sample], prompts: Sequence[Prompt], budget: int
) -> Iterator[tuple[int, Pair]]:
    """Each prefix is computed once for all its queries, and is not stored, since most settings will not be chosen."""
    windows: dict[str, Window] = {}
    owners: dict[str, Candidate] = {}
    asked: dict[str, list[tuple[int, Prompt]]] = defaultdict(list)
    row = 0
    for prompt, sample in zip(prompts, samples, strict=True):
        owners.update(sample.owners)
        for window in sample.windows:
            windows[window.key] = window
            asked[window.key].append((row, prompt))
            row += 1
    for batch in batches(windows.values(), len, budget):
        for window, prefix in zip(batch, prefixes.compute(batch, owners), strict=True):
            yield from ((row, Pair(prompt, window, (), prefix)) for row, prompt in asked[window.key])


def _query_major(
    route: Route, samples: Sequence[Sample], prompts: Sequence[Prompt], budget: int
) -> Iterator[tuple[int, Pair]]:
    return enumerate(
        pair
        for prompt, sample in zip(prompts, samples, strict=True)
        for work in route.work(prompt, sample.windows, sample.owners, budget)
        for pair in work.pairs
    )


def _launch(pipeline: Pipeline, exit_: Exit, pairs: Sequence[Pair]) -> Callable[[], Sequence[States]]:
    model = pipeline.model
    batch = pack(model, pipeline.tiers, pairs, exit_.depth, pooled=True, prefixes=exit_.prefixes).batch
    spans = batch.spans.cpu()
    by_depth = []

    def pool(x: Tensor, delta: Tensor) -> None:
        by_depth.append(pooled_states(x, delta, spans, model.description.eps))

    model.decoder.run(batch, exit_.depth, on_state=pool)
    download = model.placement.download([torch.stack(by_depth, dim=1)])
    return lambda: list(download.wait()[0].numpy())


def _finite(values: States) -> States:
    if not np.isfinite(values).all():
        raise NotFiniteError("the model's states are not finite; try a wider dtype")
    return values
