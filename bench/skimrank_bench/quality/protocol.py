"""Which queries are tested, on which candidates, by which systems and measure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from skimrank_engine.errors import SkimrankError, blame
from skimrank_engine.settings import DEFAULT_RESCORE, Mode, Settings, check_choice, check_range

PresetName: TypeAlias = Literal["beir", "long", "vidore"]


class Preset(NamedTuple):
    candidates: int = 100
    measures: tuple[str, ...] = ("nDCG@10",)
    lengths: tuple[int, ...] = ()  # each is a `max_length` to test at
    drops_own_id: bool = False  # BEIR never ranks the document that has the query's id


PRESETS = {
    None: Preset(),
    "beir": Preset(drops_own_id=True),
    "long": Preset(lengths=(2048, 4096, 8192)),
    "vidore": Preset(20, ("nDCG@5",)),
}


@dataclass(frozen=True)
class Protocol:
    preset_name: PresetName | None = None
    measures: Sequence[str] = ()
    split: str = "test"
    subset: str | None = None
    qrels: Path | None = None
    run: Path | None = None
    encoding: str = "utf-8"
    k1: float = 1.5
    b: float = 0.75
    candidates: int | None = None
    queries: int | None = None
    documents: int | None = None
    seed: int | None = None  # shuffles the queries before any are picked
    modes: Sequence[Mode] = ("exact",)
    vary: Sequence[tuple[str, Any]] = ()  # each is one setting changed
    cross_encoders: Sequence[str] = ()
    fusion: bool = False
    fusion_weight: float | None = None
    rescore: int = DEFAULT_RESCORE
    instruction: str | None = None
    calibration_queries: int = 0
    calibration: Mapping[str, Any] = field(default_factory=dict)  # arguments of `Reranker.calibrate`

    def __post_init__(self) -> None:
        for name in ("candidates", "queries", "documents", "rescore"):
            check_range(name, getattr(self, name), 1)
        for name in ("b", "fusion_weight"):
            check_range(name, getattr(self, name), 0, 1)
        for name in ("k1", "calibration_queries"):
            check_range(name, getattr(self, name), 0)
        for mode in self.modes:
            check_choice("mode", mode, Mode)
        if self.calibration and not self.calibration_queries:
            raise SkimrankError(f"{', '.join(self.calibration)} would shape a calibration: add --calibrate N")

    @property
    def preset(self) -> Preset:
        """With the user's own choices in place."""
        preset = PRESETS[self.preset_name]
        measures = tuple(dict.fromkeys(self.measures)) or preset.measures
        return preset._replace(candidates=self.candidates or preset.candidates, measures=measures)

    def variants(self, settings: Settings) -> dict[str, Settings]:
        """By what each adds to a system's name."""
        if self.calibration_queries and settings.readout:
            raise SkimrankError("give either a readout or calibration queries")
        known, variants = {field.name for field in fields(Settings)}, {}
        lengths: list[dict[str, Any]] = [{"max_length": length} for length in self.preset.lengths]
        for length in lengths or [{}]:
            for change in [{}, *({name.replace("-", "_"): value} for name, value in self.vary)]:
                name = "".join(f" {name}={value}" for name, value in (length | change).items())
                if change.keys() - known:
                    raise SkimrankError(f"cannot vary{name}: there is no such setting")
                with blame(f"cannot vary{name}", SkimrankError, TypeError):
                    variants[name] = replace(settings, **length | change)
        return variants
