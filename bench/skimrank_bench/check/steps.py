"""What a check is made of. Nothing here loads torch, so the supervising process can import it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

from skimrank_engine.settings import Dtype

Status: TypeAlias = Literal["passed", "failed", "inconclusive", "skipped", "not run", "met", "missed", "noted"]
# A comparison must finish. A timing may run out of time. A peer is not skimrank's code, and may also break.
Role: TypeAlias = Literal["comparison", "timing", "peer"]

# With the clean-up that follows, this stays under eight minutes.
DEFAULT_SECONDS = 450


@dataclass(frozen=True)
class Options:
    model: str | None = None  # a shape of random weights, or a folder
    device: str | None = None
    dtype: Dtype | None = None
    only: Sequence[str] = ()  # the starts of steps' names
    brief: bool = False
    seed: int = 0
    work_dir: Path | None = None


@dataclass(frozen=True)
class Outcome:
    name: str
    status: Status
    detail: str
    figures: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[], Iterable[Outcome]]
    role: Role = "comparison"
    needs: Sequence[str] = ()  # earlier steps, which leave their work in the work folder
    skip: str | None = None  # why it does not apply here


def is_chosen(name: str, options: Options) -> bool:
    return not options.only or name.startswith(tuple(options.only))
