"""How queries and keys turn with their positions, as a configuration gives it."""

import math
from dataclasses import dataclass
from typing import Any

from ..errors import SkimrankError


@dataclass(frozen=True)
class Rotary:
    frequencies: tuple[float, ...]  # head_dim / 2 of them
    axes: tuple[int, ...]  # which of (time, row, column) each frequency follows
    # The kernel pairs dimension j with j + head_dim / 2. Reordering q's and k's rows alike leaves attention the same.
    head_order: tuple[int, ...] | None = None


def sectioned_axes(sections: list[int]) -> tuple[int, ...]:
    return tuple(axis for axis, count in enumerate(sections) for _ in range(count))


def rope_parameters(text: dict[str, Any], kinds: tuple[str, ...] = ("default", "mrope")) -> dict[str, Any]:
    """transformers 4 and 5 write these in different places."""
    rope: dict[str, Any] = {name: text[name] for name in ("rope_theta", "partial_rotary_factor") if name in text}
    rope |= text.get("rope_parameters") or text.get("rope_scaling") or {}
    if (kind := rope.get("rope_type") or rope.get("type") or "default") not in kinds:
        raise SkimrankError(f"unsupported rotary scaling {kind!r}")
    return rope | {"rope_type": kind}


def frequencies(theta: float, count: int) -> tuple[float, ...]:
    return tuple(theta ** (-index / count) for index in range(count))


def text_rotary(text: dict[str, Any], head_dim: int) -> Rotary:
    """Of a decoder whose positions only count tokens."""
    rope = rope_parameters(text, ("default", "llama3"))
    speeds = frequencies(rope["rope_theta"], head_dim // 2)
    if rope["rope_type"] == "llama3":
        speeds = tuple(_slowed(speed, rope) for speed in speeds)
    return Rotary(speeds, (0,) * len(speeds))


def _slowed(speed: float, rope: dict[str, Any]) -> float:
    """Llama 3 slows the dimensions that turned few times in the context that it was first trained with."""
    turns = rope["original_max_position_embeddings"] * speed / (2 * math.pi)
    kept = (turns - rope["low_freq_factor"]) / (rope["high_freq_factor"] - rope["low_freq_factor"])
    kept = min(max(kept, 0), 1)
    return float(speed * (kept + (1 - kept) / rope["factor"]))
