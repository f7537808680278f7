"""What the user asks of a calibration. A dimension that is None is left to the search."""

from dataclasses import dataclass

from ...errors import SkimrankError
from ...scoring.fusion import WeightRule
from ...scoring.readout import FastSetting
from ...settings import DEFAULT_MAX_LOSS, DEFAULT_PATTERN, Order, Pattern, Tail, check_choice, check_range

_NAMEABLE = "order", "depth", "keep", "first", "tail", "components", "int8"


@dataclass(frozen=True)
class Search:
    target: float | None = None
    order: Order | None = None
    depth: int | None = None
    keep: float | None = None
    pattern: Pattern = DEFAULT_PATTERN
    pool_mean: bool = True
    fusion_weight: float | WeightRule | None = None
    first: int | None = None
    tail: Tail | None = None
    components: int | None = None
    int8: bool | None = None
    max_loss: float | None = None
    max_bytes: int | None = None

    def __post_init__(self) -> None:
        check_range("target", self.target, -1, 1)
        check_range("keep", self.keep, 0.01, 1)
        if isinstance(self.fusion_weight, str):
            check_choice("fusion_weight, if it is no number,", self.fusion_weight, WeightRule)
        else:
            check_range("fusion_weight", self.fusion_weight, 0, 1)
        check_choice("pattern", self.pattern, Pattern)
        check_choice("order", self.order or "query-first", Order)
        check_choice("tail", self.tail or "whole", Tail)
        check_range("components", self.components, 0)
        check_range("max_loss", self.max_loss, 0, 100)
        check_range("max_bytes", self.max_bytes, 1)
        if (self.components or 0) % 2:
            raise SkimrankError(f"components must be even, since two share a byte; got {self.components}")
        if self.target is not None and self.max_loss is not None:
            raise SkimrankError("give either a target agreement or max_loss")
        if self.order == "query-first" and self.needs_prefix:
            raise SkimrankError("first, tail, components and int8 need the document first")

    @property
    def needs_prefix(self) -> bool:
        return bool(self.first or self.components or self.int8) or self.tail not in (None, "whole")

    @property
    def has_bar(self) -> bool:
        """A named depth is taken as it is, unless the user also says how good it must be."""
        return self.depth is None or self.target is not None or self.max_loss is not None

    @property
    def allowed_loss(self) -> float:
        return DEFAULT_MAX_LOSS if self.max_loss is None else self.max_loss

    def allows(self, setting: FastSetting) -> bool:
        return all(getattr(self, name) in (None, getattr(setting, name)) for name in _NAMEABLE)
