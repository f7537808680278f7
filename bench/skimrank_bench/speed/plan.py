"""What a run of the speed benchmark measures. Whatever is left open gets a default that suits the device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from skimrank_engine.errors import SkimrankError
from skimrank_engine.settings import DEFAULT_MODEL, DEFAULT_RESCORE, check_range

from .systems import CALIBRATED, FROM_FILE, OPENVINO, OUR_INDEXING, ROWS

SMALL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
MADE_UP = ("passages", "pages", "long")
QUERY_TOKENS = 30
TIERS = ("gpu", "host", "disk")

_ROWS_ON_CPU = (
    *("exact", "exact-cold", "exact-no-prefix", "exact-int8", "exact-int8-no-prefix", "fast"),
    *("transformers", "transformers-kv", *OPENVINO, *OUR_INDEXING, "ms-marco-MiniLM-L6-v2"),
)
_ROWS_ON_GPU = tuple(row for row in ROWS if row not in ("cascade", CALIBRATED, FROM_FILE, *OPENVINO))
_PAPER_ROWS = (
    "exact",
    "transformers",
    "indexing",
    "Qwen3-Reranker-4B",
    "bge-reranker-v2-gemma",
    "LAMAR-600m",
    "zerank-2",
)


@dataclass(frozen=True)
class Plan:
    model: str | None = None
    random_weights: bool = False
    paper: bool = False  # RenderRank's protocol
    workloads: Sequence[str] = ()
    rows: Sequence[str] = ()
    tiers: Sequence[str] = ()
    candidates: Sequence[int] = ()
    query_tokens: Sequence[int] = ()
    batch_sizes: Sequence[int] = ()  # for peers; with none, each one's best is searched for
    repetitions: int | None = None
    index_documents: int | None = None
    rounds: int = 1
    errors: bool = True  # against float32
    fast: Mapping[str, Any] = field(default_factory=dict)  # fields of the named setting
    readouts: Sequence[Path] = ()  # each is a row
    calibration_queries: int | None = None
    calibration: Mapping[str, Any] = field(default_factory=dict)  # arguments of `Reranker.calibrate`
    rescore: int = DEFAULT_RESCORE
    seed: int = 0
    vllm_options: Mapping[str, Any] = field(default_factory=dict)
    work_dir: Path | None = None

    def __post_init__(self) -> None:
        if unknown := [row for row in self.rows if row not in ROWS and "/" not in row and not Path(row).is_dir()]:
            raise SkimrankError(f"unknown row {unknown[0]!r}; name a cross encoder, or one of {', '.join(ROWS)}")
        if unknown := [tier for tier in self.tiers if tier not in TIERS]:
            raise SkimrankError(f"unknown tier {unknown[0]!r}; choose among {', '.join(TIERS)}")
        if absent := [name for name in self.workloads if name not in MADE_UP and not Path(name).is_dir()]:
            raise SkimrankError(f"workload {absent[0]!r} is not a folder, nor one of {', '.join(MADE_UP)}")
        for name in ("candidates", "query_tokens", "batch_sizes"):
            check_range(name, min(getattr(self, name), default=None), 1)
        check_range("repetitions", self.repetitions, 1, 10_000)
        check_range("index_documents", self.index_documents, 1, 100_000)
        check_range("rounds", self.rounds, 1, 100)
        check_range("depth", self.fast.get("depth"), 1)
        check_range("keep", self.fast.get("keep"), 0.01, 1)
        check_range("calibrate", self.calibration_queries, 1)
        if missing := [path for path in self.readouts if not path.is_file()]:
            raise SkimrankError(f"{missing[0]}: no such file")
        if FROM_FILE in self.rows and not self.readouts:
            raise SkimrankError(f"the row {FROM_FILE} needs --readout FILE")

    def completed(self, on_gpu: bool) -> "Plan":
        if "gpu" in self.tiers and not on_gpu:
            raise SkimrankError("the gpu tier needs a CUDA device")
        usual = _PAPER_ROWS if self.paper else _ROWS_ON_GPU if on_gpu else _ROWS_ON_CPU
        implied = {CALIBRATED: self.calibration_queries or self.calibration, FROM_FILE: self.readouts}
        tiers = TIERS if on_gpu else TIERS[1:]
        return replace(
            self,
            model=self.model or (DEFAULT_MODEL if on_gpu or self.paper else SMALL_MODEL),
            workloads=self.workloads or (MADE_UP if on_gpu and not self.paper else MADE_UP[:1]),
            rows=list(dict.fromkeys([*(self.rows or usual), *(row for row, asked in implied.items() if asked)])),
            tiers=sorted(set(self.tiers), key=TIERS.index) or (tiers[:1] if self.paper else tiers),
            query_tokens=self.query_tokens or (QUERY_TOKENS,),
            repetitions=self.repetitions or (10 if on_gpu else 3),
        )

    def candidate_counts(self, workload: str, on_gpu: bool) -> Sequence[int]:
        full = on_gpu or self.paper
        usual = {"pages": 20 if full else 8, "long": 20 if full else 2}.get(workload, 100 if full else 16)
        return self.candidates or (usual,)

    def index_count(self, workload: str, on_gpu: bool) -> int:
        """On a GPU, about 200,000 visual tokens. A CPU takes seconds for one document."""
        usual = {"pages": 128, "long": 50}.get(workload, 1000) if on_gpu else 2
        return self.index_documents or usual
