"""What calibration measures: the teacher's margins, and the compressed path's states at every depth in one pass."""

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
from ...engine import Engine
from ...errors import NotFiniteError
from ...models.prompts import Prompt
from ...pairs.corpus import Use
from ...pairs.windows import NO_DOCUMENT
from ...runtime.interface import Pair
from ...runtime.packing import pack
from ...runtime.scheduler import Stage
from ...scoring.readout import Setting
from ...scoring.scorer import PREFIX_TOKENS_PER_TOKEN
from .ridge import Design

States = NDArray[np.float32]


@dataclass(frozen=True)
class Sample:
    """A query with the windows of its candidates. Its rows, in the arrays below, follow those of the one before."""

    query: str
    uses: list[Use]


def design_of(samples: Sequence[Sample], **options: bool) -> Design:
    """Documents are told apart by content, so a copy under another id is held out with its original."""
    return Design([[use.candidate.outline.source for use in sample.uses] for sample in samples], **options)


def teacher_margins(
    engine: Engine, samples: Sequence[Sample], instruction: str, advance: Callable[[int], object]
) -> States:
    """[rows], from `exact` mode."""
    scorer, stage = engine.scorer, engine.backend.stage(None)
    work = (
        batch
        for sample in samples
        for batch in scorer.pair_batches(
            scorer.prompt(sample.query, instruction, None), sample.uses, None, "", stage.budget
        )
    )
    margins: list[float] = []
    for batch in scorer.run(stage, work):
        margins += batch
        advance(len(batch))
    return _finite(np.array(margins, np.float32))


def compressed_states(
    engine: Engine, samples: Sequence[Sample], setting: Setting, instruction: str, advance: Callable[[int], object]
) -> tuple[States, States]:
    """[rows, depths, 2, hidden] for the windows, and [queries, depths, 2, hidden] for each query with no document."""
    prompts = [engine.model.prompter.prompt(sample.query, instruction, setting.order) for sample in samples]
    rows = sum(len(sample.uses) for sample in samples)
    stage = Stage("calibrate", engine.batch_tokens, partial(_launch, engine, setting))
    order: list[int] = []

    def work() -> Iterator[tuple[list[Pair], int]]:
        pairs = _document_major if setting.uses_prefix else _query_major
        blanks = [(rows + index, Pair(prompt, NO_DOCUMENT)) for index, prompt in enumerate(prompts)]
        for group in (blanks, pairs(engine, samples, prompts, setting, instruction)):
            for batch in batches(group, lambda item: _tokens(item[1]), stage.budget):
                order.extend(row for row, _ in batch)
                yield [pair for _, pair in batch], stage.budget

    states = np.empty((rows + len(samples), setting.depth, 2, engine.model.description.decoder.hidden), np.float32)
    done = 0
    for batch in engine.scorer.run(stage, work()):
        filled = order[done : done + len(batch)]
        states[filled] = _finite(np.stack(batch))
        advance(sum(row < rows for row in filled))
        done += len(batch)
    return states[:rows], states[rows:]


def _tokens(pair: Pair) -> int:
    prompt, body = pair.prompt, len(pair.window.ids)
    return len(prompt.tail) + (body // PREFIX_TOKENS_PER_TOKEN if pair.prefix else len(prompt.head) + body)


def _document_major(
    engine: Engine, samples: Sequence[Sample], prompts: Sequence[Prompt], setting: Setting, instruction: str
) -> Iterator[tuple[int, Pair]]:
    """Each prefix is computed once for all its queries, and is not stored, since most settings will not be chosen."""
    asked: dict[str, list[tuple[int, Prompt, Use]]] = defaultdict(list)
    everything = ((prompt, use) for prompt, sample in zip(prompts, samples, strict=True) for use in sample.uses)
    for row, (prompt, use) in enumerate(everything):
        asked[use.window.key].append((row, prompt, use))
    prefixes = engine.scorer.prefixes(setting, instruction)
    for batch in batches(
        [pairs[0][2] for pairs in asked.values()], lambda use: len(use.window.ids), engine.batch_tokens
    ):
        for use, prefix in zip(batch, prefixes.compute(batch), strict=True):
            yield from ((row, Pair(prompt, use.window, (), prefix)) for row, prompt, _ in asked[use.window.key])


def _query_major(
    engine: Engine, samples: Sequence[Sample], prompts: Sequence[Prompt], setting: Setting, instruction: str
) -> Iterator[tuple[int, Pair]]:
    return enumerate(
        pair
        for prompt, sample in zip(prompts, samples, strict=True)
        for pairs, _ in engine.scorer.pair_batches(prompt, sample.uses, setting, instruction, engine.batch_tokens)
        for pair in pairs
    )


def _launch(engine: Engine, setting: Setting, pairs: Sequence[Pair]) -> Callable[[], Sequence[States]]:
    model, by_depth = engine.model, []
    batch = pack(model, engine.tiers, pairs, setting.depth, pooled=True, stored=setting.uses_prefix).batch
    spans = batch.spans.cpu()

    def pool(x: Tensor, delta: Tensor) -> None:
        by_depth.append(pooled_states(x, delta, spans, model.description.eps))

    model.decoder.run(batch, setting.depth, on_state=pool)
    wait = model.placement.download([torch.stack(by_depth, dim=1)])
    return lambda: list(wait()[0].numpy())


def _finite(values: States) -> States:
    if not np.isfinite(values).all():
        raise NotFiniteError("the model's states are not finite; try a wider dtype")
    return values
