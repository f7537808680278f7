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
    split: str | None = None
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
    batch_sizes: Sequence[int] = ()  # that cross encoders try; with none, each one's best is searched for
    table: bool = False  # each system is also timed
    timed_queries: int | None = None
    fusion: bool = False
    fusion_weight: float | None = None
    rescore: int = DEFAULT_RESCORE
    instruction: str | None = None
    calibration_queries: int = 0
    calibration: Mapping[str, Any] = field(default_factory=dict)  # arguments of `Reranker.calibrate`

    def __post_init__(self) -> None:
        for name in ("candidates", "queries", "documents", "rescore", "timed_queries"):
            check_range(name, getattr(self, name), 1)
        check_range("batch_size", min(self.batch_sizes, default=None), 1)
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
        known = {field.name for field in fields(Settings)}
        variants = {}
        for length, at_length in self.at_each_length(settings).items():
            variants[length] = at_length
            for name, value in self.vary:
                setting = name.replace("-", "_")
                if setting not in known:
                    raise SkimrankError(f"cannot vary {setting}={value}: there is no such setting")
                with blame(f"cannot vary {setting}={value}", SkimrankError, TypeError):
                    variants[f"{length} {setting}={value}"] = replace(at_length, **{setting: value})
        return variants

    def at_each_length(self, settings: Settings) -> dict[str, Settings]:
        lengths = self.preset.lengths
        return {f" max_length={length}": replace(settings, max_length=length) for length in lengths} or {"": settings}
