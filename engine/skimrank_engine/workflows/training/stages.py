"""The two stages: what each minimises, and its batches and learning rate at each step."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torch import Tensor

from ...datasets.trec import Run
from .lists import Example, Lists
from .recipe import Recipe

_WARM_UP_SHARE = 0.1


@dataclass(frozen=True)
class TrainingStage:
    name: str
    examples: list[Example]
    loss: Callable[[Tensor, Example], Tensor]  # from the logits of the example's documents
    epochs: float
    peak_rate: float

    def batches(self, size: int, seed: int) -> list[list[Example]]:
        """They depend on nothing but the arguments, so a resumed run and every process see the same ones."""
        count = math.ceil(self.epochs * len(self.examples))
        shuffled = self._shuffled(seed)
        return [[next(shuffled) for _ in range(min(size, count - first))] for first in range(0, count, size)]

    def rate(self, step: int, steps: int) -> float:
        """It rises and then falls in straight lines, and is never 0."""
        warm = math.ceil(steps * _WARM_UP_SHARE)
        return self.peak_rate * min((step + 1) / warm, (steps - step) / (steps - warm + 1))

    def _shuffled(self, seed: int) -> Iterator[Example]:
        chance = random.Random(f"{seed} {self.name}")
        while True:
            yield from chance.sample(self.examples, len(self.examples))


def plan_stages(lists: Lists, targets: Run, recipe: Recipe) -> list[TrainingStage]:
    def squared_error(logits: Tensor, example: Example) -> Tensor:
        wanted = logits.new_tensor([targets[example.id][id_] for id_ in example.documents])
        return (logits - wanted).square().mean()

    def cross_entropy(logits: Tensor, _: Example) -> Tensor:
        return -(logits / recipe.temperature).log_softmax(0)[0]

    stages = [
        TrainingStage("stage 1", lists.distilled, squared_error, recipe.stage1_epochs, recipe.stage1_learning_rate),
        TrainingStage("stage 2", lists.contrasted, cross_entropy, recipe.stage2_epochs, recipe.stage2_learning_rate),
    ]
    return [stage for stage in stages if stage.examples]
