"""What a calibration tried, and what it chose."""

from dataclasses import asdict, dataclass, field
from typing import Any

from ...errors import SkimrankError, readable_bytes
from ...scoring.readout import FastSetting, Readout

# A setting is on the frontier if it beats every cheaper one by this much.
_CLEAR_AGREEMENT = 0.01
_CLEAR_LOSS = 0.5


@dataclass(frozen=True)
class Trial:
    setting: FastSetting
    agreement: float
    error: float
    cost: float  # FLOPs a pair, as a share of `exact`'s
    bytes: int  # that a query reads for each document, as stored: its prefix, or its visual tokens
    price: float  # the cost with that of reading and decoding the bytes. The cheapest setting has the least.
    loss: float | None = None  # points of held-out NDCG under `exact`'s, if there are labels
    adequate: bool = False  # it meets the rule and the budget
    speed: float | None = field(default=None, compare=False)  # pairs a second from memory; timed on the frontier


@dataclass(frozen=True)
class Calibration:
    trials: list[Trial]  # cheapest first
    target: float | None  # the agreement to reach; None if labels decided
    queries: int
    readout: Readout | None = None  # None only inside a `CalibrationError`
    fusion_source: str | None = None  # how the fusion weight was found
    documents_held_out: bool = True  # if not, the readout is refused for any but the documents it was fitted on
    fusion_estimate: float | None = None  # the weight that RidgeRank estimates without labels, where it can
    max_loss: float | None = None  # if labels decided
    max_bytes: int | None = None
    teacher: str | None = None
    fallback: str | None = None  # why agreement decided, although there were labels

    @property
    def chosen(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.adequate), None)

    @property
    def frontier(self) -> list[Trial]:
        """The chosen setting, and those that are clearly better than every cheaper one."""
        best = float("-inf")
        clear = _CLEAR_AGREEMENT if self.max_loss is None else _CLEAR_LOSS
        frontier = []
        for trial in self.trials:
            merit = trial.agreement if self.max_loss is None or trial.loss is None else -trial.loss
            if trial is self.chosen or merit > best + clear:
                frontier.append(trial)
                best = max(best, merit)
        return frontier

    def record(self) -> dict[str, Any]:
        """As plain values, for JSON."""
        names = "queries", "target", "max_loss", "max_bytes", "teacher", "fallback", "documents_held_out"
        return {name: getattr(self, name) for name in names} | {
            "chosen": self.chosen and asdict(self.chosen),
            "fusion_weight": self.readout and self.readout.fusion_weight,
            "fusion_source": self.fusion_source,
            "fusion_estimate": self.fusion_estimate,
            "trials": [asdict(trial) for trial in self.trials],
        }


class CalibrationError(SkimrankError):
    """No setting was good enough, and nothing was saved."""

    def __init__(self, calibration: Calibration) -> None:
        super().__init__(calibration)
        self.calibration = calibration

    def __str__(self) -> str:
        calibration = self.calibration
        trials, budget = calibration.trials, calibration.max_bytes
        cheap = trials if len(trials) == 1 else [trial for trial in trials if trial.cost < 1]
        if not cheap:
            return "no setting costs less than exact, so nothing was saved. Try fewer layers, or use exact mode"
        if not (small := [trial for trial in cheap if budget is None or trial.bytes <= budget]):
            least = readable_bytes(min(trial.bytes for trial in cheap))
            return f"no setting that is good enough fits max_bytes, so nothing was saved; the least tried takes {least}"
        within = "" if budget is None else f" and within {readable_bytes(budget)}"
        if calibration.target is None or any(trial.agreement >= calibration.target for trial in small):
            best = min(small, key=lambda trial: trial.loss or 0)
            return (
                f"no setting cheaper than exact{within} is surely within max_loss of its NDCG, so nothing was saved; "
                f"the best loses {best.loss:.1f} points ({best.setting}). Give it more labels, or a higher max_loss"
            )
        best = max(small, key=lambda trial: trial.agreement)
        return (
            f"no setting cheaper than exact{within} reaches an agreement of {calibration.target:.3g} with "
            f"{calibration.teacher or 'it'}, so nothing was saved; the best is {best.agreement:.3f} ({best.setting}). "
            "Give it more queries, or a lower target"
        )
