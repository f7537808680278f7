"""The rows that are timed, the most important first, with their targets."""

from typing import Literal, NamedTuple, TypeAlias

Against: TypeAlias = Literal["transformers", "its own dtype", "the matrix rate", "its forward pass", "the bus's rate"]


class Timed(NamedTuple):
    system: str  # a row of the speed benchmark
    workload: str
    tier: str | None
    targets: dict[Against, float]

    @property
    def name(self) -> str:
        return f"speed {self.system}, {self.workload}" + (f", from {self.tier}" if self.tier else "")


# A baseline stands before the rows that are held against it.
TIMED = (
    Timed("transformers", "passages", None, {}),
    Timed("exact", "passages", "gpu", {"transformers": 3, "the matrix rate": 0.85, "its forward pass": 0.9}),
    Timed("fast", "passages", "gpu", {"transformers": 45, "its forward pass": 0.8}),
    Timed("fast", "passages", "host", {"the bus's rate": 0.8}),
    Timed("exact-int8", "passages", "gpu", {"its own dtype": 1.5}),
    Timed("exact-fp8", "passages", "gpu", {"transformers": 5}),
    Timed("fast-fp8", "passages", "gpu", {"transformers": 75}),
    Timed("transformers", "pages", None, {}),
    Timed("exact", "pages", "gpu", {"transformers": 2.1}),
    Timed("fast", "pages", "gpu", {"transformers": 160}),
    Timed("transformers-indexing", "passages", None, {}),
    Timed("indexing", "passages", None, {"transformers": 2}),
    Timed("transformers", "long", None, {}),
    Timed("exact", "long", "gpu", {"transformers": 2.1}),
    Timed("fast", "long", "gpu", {"transformers": 300}),
    Timed("transformers-compile", "passages", None, {}),
    Timed("stock-vllm", "passages", None, {}),
    Timed("exact-vllm", "passages", "gpu", {}),
)
