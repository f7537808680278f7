"""What a run has measured so far."""

from dataclasses import asdict, dataclass, field
from typing import Any

from ...datasets.metrics import Interval, interval, paired_difference

MEASURE = "nDCG@10"
BEFORE = "before"


@dataclass
class Report:
    labels: str  # what judges the held-out queries: "qrels", or "teacher", whose best candidate is the relevant one
    queries: dict[str, int]  # that each stage trains on
    ndcg: dict[str, dict[str, float]]  # for each held-out query: of the baselines, and before and after each stage
    losses: dict[str, list[float]] = field(default_factory=dict)  # at each step of each stage

    def quality(self, system: str) -> Interval:
        return interval(list(self.ndcg[system].values()))

    def gain(self, stage: str) -> Interval:
        """Over the untrained model, query by query."""
        return paired_difference(self.ndcg[stage], self.ndcg[BEFORE])

    def to_json(self) -> dict[str, Any]:
        quality = {system: self.quality(system)._asdict() for system in self.ndcg}
        gain = {stage: self.gain(stage)._asdict() for stage in self.losses if stage in self.ndcg}
        return {"measure": MEASURE, "quality": quality, "gain": gain, **asdict(self)}
