"""Everything that a user can choose about a training run, besides the model and the data."""

from dataclasses import asdict, dataclass
from typing import Any

from ...errors import SkimrankError
from ...settings import check_range

# These trade memory against time and leave the result alone, so a run may be resumed with other values.
_ONLY_SPEED = ("micro_batch", "gradient_checkpointing", "teacher_batch", "save_every")


@dataclass(frozen=True)
class Recipe:
    """docs/training.md describes each field."""

    teacher: str = "Qwen/Qwen3-Reranker-4B"
    rank: int = 64
    alpha: int = 128
    stage1_epochs: float = 1.0
    stage2_epochs: float = 1.0
    stage1_learning_rate: float = 1e-4
    stage2_learning_rate: float = 2e-5
    temperature: float = 1.0
    negatives: int = 7
    batch_size: int = 16
    max_queries: int | None = None
    held_out: int = 200
    eval_candidates: int = 20
    instruction: str | None = None
    seed: int = 0
    micro_batch: int = 1
    gradient_checkpointing: bool = True
    teacher_batch: int = 16
    save_every: int = 100

    def __post_init__(self) -> None:
        counts = "rank", "alpha", "negatives", "batch_size", "max_queries", "held_out"
        for name in (*counts, "micro_batch", "teacher_batch", "save_every"):
            check_range(name, getattr(self, name), 1)
        for name in ("stage1_epochs", "stage2_epochs"):
            check_range(name, getattr(self, name), 0, 1000)
        for name in ("stage1_learning_rate", "stage2_learning_rate"):
            check_range(name, getattr(self, name), 1e-9, 1)
        check_range("temperature", self.temperature, 0.001, 1000)
        check_range("eval_candidates", self.eval_candidates, 2)
        check_range("seed", self.seed, 0, 2**63 - 1)
        if not self.stage1_epochs and not self.stage2_epochs:
            raise SkimrankError("stage1_epochs and stage2_epochs are both 0, so there is nothing to train")

    @property
    def decisive(self) -> dict[str, Any]:
        """The choices that the result depends on."""
        return {name: value for name, value in asdict(self).items() if name not in _ONLY_SPEED}
