"""Fitting a readout at every depth and kept fraction, and choosing the cheapest that agrees with `exact`."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ...base.streams import progress_bar
from ...errors import SkimrankError
from ...pairs.corpus import owners_of
from ...scoring.fusion import WeightRule
from ...scoring.pipeline import Pipeline
from ...scoring.readout import FastSetting, Readout
from ...scoring.routes import Route
from ...scoring.subsampling import kept_tokens
from ...settings import Order, Pattern, check_choice, check_range
from .fitting import Fit, fit_readout
from .fusion_weight import choose_weight, estimate_weights
from .lists import RankedList
from .ridge import Design
from .states import Sample, States, design_of, route_states, teacher_margins

KEPT_FRACTIONS = (1.0, 0.5, 0.25)
# A long document is a few of its windows here, so that it neither outweighs the others nor takes all the time.
_MOST_WINDOWS = 2
# So few may teach nothing about other documents, and yet a readout can serve the store that holds only them.
_FEW_DOCUMENTS = 16


@dataclass(frozen=True)
class Search:
    target: float
    order: Order | None
    depth: int | None
    keep: float | None
    pattern: Pattern
    pool_mean: bool
    fusion_weight: float | WeightRule | None

    def __post_init__(self) -> None:
        check_range("target", self.target, -1, 1)
        check_range("keep", self.keep, 0.01, 1)
        if isinstance(self.fusion_weight, str):
            check_choice("fusion_weight, if it is no number,", self.fusion_weight, WeightRule)
        else:
            check_range("fusion_weight", self.fusion_weight, 0, 1)
        check_choice("pattern", self.pattern, Pattern)
        check_choice("order", self.order or "query-first", Order)


@dataclass(frozen=True)
class Trial:
    setting: FastSetting
    agreement: float
    error: float
    cost: float  # FLOPs a pair, as a share of `exact`'s
    bytes: int  # that a query reads for each document: its prefix, or its visual tokens


@dataclass(frozen=True)
class Calibration:
    trials: list[Trial]  # cheapest first
    target: float
    queries: int
    readout: Readout | None = None  # None only inside a `CalibrationError`
    fusion_source: str | None = None  # how the fusion weight was found
    documents_held_out: bool = True  # if not, the readout is refused for any but the documents it was fitted on
    fusion_estimate: float | None = None  # the weight that RidgeRank estimates without labels, where it can

    @property
    def eligible(self) -> list[Trial]:
        """Those that cost less than `exact`, unless the user's options left no choice."""
        return self.trials if len(self.trials) == 1 else [trial for trial in self.trials if trial.cost < 1]

    @property
    def adequate(self) -> list[Trial]:
        return [trial for trial in self.eligible if trial.agreement >= self.target]


class CalibrationError(SkimrankError):
    """No setting reached the target, and nothing was saved."""

    def __init__(self, calibration: Calibration) -> None:
        super().__init__(calibration)
        self.calibration = calibration

    def __str__(self) -> str:
        if not self.calibration.eligible:
            return "no setting costs less than exact, so nothing was saved. Try fewer layers, or use exact mode"
        best = max(self.calibration.eligible, key=lambda trial: trial.agreement)
        return (
            f"no setting cheaper than exact reaches an agreement of {self.calibration.target} with it, so nothing was "
            f"saved; the best is {best.agreement:.3f} ({best.setting}). Give it more queries, or a lower target"
        )


class Calibrator:
    def __init__(self, pipeline: Pipeline, search: Search, instruction: str | None) -> None:
        self._pipeline = pipeline
        self._search = search
        self._shape = pipeline.model.description.decoder
        check_range("depth", search.depth, 1, self._shape.layers)
        self._fitted_on = pipeline.readouts.fitted_on(instruction)
        self._instruction = self._fitted_on["instruction"]
        self._on_prefixes = pipeline.router.trial(FastSetting("document-first", 1, 1.0), self._instruction)

    def run(self, lists: Sequence[RankedList]) -> Calibration:
        pipeline = self._pipeline
        search = self._search
        samples = [self.sample(ranked) for ranked in lists]
        design = design_of(samples)
        pairs = sum(len(sample.windows) for sample in samples)
        with progress_bar("scoring exactly", pairs, "pairs", pipeline.settings.progress) as bar:
            targets = teacher_margins(pipeline, samples, self._instruction, bar.update)
        fitted = self._fit_all(samples, targets, design)
        outcome = Calibration(list(fitted), search.target, len(samples))
        if not outcome.adequate and design.holds_out_documents and design.documents < _FEW_DOCUMENTS:
            design = design_of(samples, hold_out_documents=False)
            fitted = self._fit_all(samples, targets, design)
        outcome = replace(outcome, trials=list(fitted), documents_held_out=design.holds_out_documents)
        if not outcome.adequate:
            raise CalibrationError(outcome)
        chosen = outcome.adequate[0]
        fit = fitted[chosen]
        estimates = estimate_weights(lists, samples, fit.held_out, design.split(targets.astype(np.float64)))
        saved = pipeline.readouts.saved_fusion_weight(self._instruction)
        weight, source = choose_weight(search.fusion_weight, estimates, saved)
        seen = {window.source for sample in samples for window in sample.windows}
        readout = Readout(
            chosen.setting,
            torch.tensor(fit.weights, dtype=torch.float32),
            fit.offset,
            fit.blank_weight,
            self._fitted_on,
            fit.agreement,
            fit.error,
            weight,
            documents=None if design.holds_out_documents else sorted(seen),
        )
        pipeline.readouts.save(readout)
        return replace(outcome, readout=readout, fusion_source=source, fusion_estimate=estimates.without_labels)

    def _fit_all(self, samples: Sequence[Sample], targets: States, design: Design) -> dict[Trial, Fit]:
        """Every setting, cheapest first."""
        pipeline = self._pipeline
        search = self._search
        passes = self._passes(samples)
        fitted = {}
        with progress_bar("calibrating", len(targets) * len(passes), "pairs", pipeline.settings.progress) as bar:
            for deepest in passes:
                route = pipeline.router.trial(deepest, self._instruction)
                states, blanks = route_states(pipeline, samples, route, bar.update)
                layer_flops, token_bytes = self._unit_costs(samples, route, deepest)
                for depth in range(search.depth or 1, deepest.depth + 1):
                    fit = fit_readout(states[:, depth - 1], blanks[:, depth - 1], targets, design, search.pool_mean)
                    setting = FastSetting(deepest.order, depth, deepest.keep, search.pattern)
                    size = token_bytes * (depth if setting.uses_prefix else 1)
                    trial = Trial(setting, fit.agreement, fit.error, layer_flops * depth, int(size))
                    fitted[trial] = fit
        return {trial: fitted[trial] for trial in sorted(fitted, key=lambda trial: (trial.cost, trial.bytes))}

    def sample(self, ranked: RankedList) -> Sample:
        """With windows that fit a pair in either order."""
        prompter = self._pipeline.model.prompter
        prompts = [prompter.prompt(ranked.query, self._instruction, order) for order in _ORDERS]
        shortest = min(prompts, key=lambda prompt: prompt.room)
        chance = random.Random(ranked.query)
        windows = []
        for own in self._on_prefixes.windows(shortest, ranked.candidates):
            windows += chance.sample(own, min(len(own), _MOST_WINDOWS))
        return Sample(ranked.query, windows, owners_of(ranked.candidates))

    def _passes(self, samples: Sequence[Sample]) -> list[FastSetting]:
        search = self._search
        visual = any(window.sheets for sample in samples for window in sample.windows)
        usual = KEPT_FRACTIONS if visual else [1.0]
        fractions = [search.keep] if search.keep else usual
        orders = [search.order] if search.order else _ORDERS
        return [
            FastSetting(order, search.depth or self._shape.layers, keep, search.pattern)
            for order in orders
            for keep in fractions
        ]

    def _unit_costs(self, samples: Sequence[Sample], route: Route, setting: FastSetting) -> tuple[float, float]:
        """One layer's FLOPs over all of `exact`'s; and the mean bytes of a document, for one layer if a prefix."""
        pipeline = self._pipeline
        shape = self._shape
        exact_route = pipeline.router.whole(self._instruction)
        exact = flops = size = 0.0
        for sample in samples:
            own = exact_route.prompt(sample.query)
            prompt = route.prompt(sample.query)
            sampled: Counter[str] = Counter()
            for window in sample.windows:
                sampled[window.source] += len(window)
            for window in sample.windows:
                kept = kept_tokens(window, setting.keep)
                exact += shape.executed_flops(len(window) + len(own.tail), len(own.head), shape.layers, read=1)
                length = sample.owners[window.source].outline.length
                whole = 1.0 if pipeline.model.profile.cuts else length / sampled[window.source]
                if setting.uses_prefix:
                    flops += shape.layer_flops(len(prompt.tail), len(prompt.head) + kept)
                    size += whole * kept * shape.prefix_token_bytes()
                else:
                    flops += shape.layer_flops(kept + len(prompt.tail), len(prompt.head))
                    size += whole * sum(map(pipeline.encoder.entry_bytes, window.sheets))
        return flops / exact, size / sum(len(sample.owners) for sample in samples)


_ORDERS: tuple[Order, ...] = ("document-first", "query-first")
