"""From ranked lists to a saved readout: measure settings, judge them, and keep the cheapest that is good enough."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import get_args

import numpy as np
import torch

from skimrank_kernels.cpu.onednn import has_int8_instructions

from ...base.streams import progress_bar
from ...errors import SkimrankError
from ...runtime.tags import MOST_POSITIONS
from ...scoring.pipeline import Pipeline
from ...scoring.readout import FastSetting, Readout
from ...settings import DEFAULT_AGREEMENT, Order, check_range
from ..training.teacher_model import TeacherModel
from . import teaching
from .costs import Costs
from .fitting import Fit, fit_readout
from .fusion_weight import choose_weight, estimate_weights
from .judges import LEAST_LABELLED, ByAgreement, ByLabels, Judge, Labels
from .lists import RankedList
from .prober import Prober
from .report import Calibration, CalibrationError, Trial
from .ridge import Design
from .stages import Ground, Stages, plain_setting
from .states import Sample, States, design_of, exact_margins
from .teaching import Teacher
from .wishes import Search

# A long document is a few of its windows here, so that it neither outweighs the others nor takes all the time.
_MOST_WINDOWS = 2
# So few may teach nothing about other documents, and yet a readout can serve the store that holds only them.
_FEW_DOCUMENTS = 16
# A larger basis would take longer to fit and to apply than its codes save.
_MOST_COMPONENTS = 2048
_TOKENS_A_COMPONENT = 4
# A frozen model may be unable to follow a teacher closely at any depth. Then the target is just under its best.
_UNDER_BEST_AGREEMENT = 0.03
_LEAST_TEACHER_AGREEMENT = 0.5
_TEACHER_BATCH = 16


class Calibrator:
    def __init__(
        self, pipeline: Pipeline, search: Search, instruction: str | None, teacher: Teacher | None, seed: int
    ) -> None:
        """What cannot work is refused here, before any document is read."""
        self._pipeline = pipeline
        self._search = search
        self._teacher = teacher
        self._seed = seed
        self._shape = shape = pipeline.model.description.decoder
        check_range("depth", search.depth, 1, shape.layers)
        check_range("first", search.first, 0, (search.depth or shape.layers) - 1)
        band = (search.depth or shape.layers) - (search.first or 0)
        check_range("components", search.components, 0, shape.prefix_channels(band))
        self._can_code = pipeline.model.profile.pair_tokens <= MOST_POSITIONS
        if search.components and not self._can_code:
            raise SkimrankError(f"a codec holds pairs of up to {MOST_POSITIONS:,} tokens; lower max_length")
        self._fitted_on = pipeline.readouts.fitted_on(instruction)
        self._instruction = self._fitted_on["instruction"]
        self._on_prefixes = pipeline.router.trial(FastSetting("document-first", 1, 1.0), self._instruction)
        self._texts = teaching.WindowTexts(pipeline.corpus)
        self._reader = None
        if teacher and teacher.scores is None:
            self._reader = TeacherModel(teacher.name, pipeline, _TEACHER_BATCH)

    def run(self, lists: Sequence[RankedList]) -> Calibration:
        samples, exact, targets = self._targets(lists)
        prober = Prober(self._pipeline, samples, self._instruction, self._seed)
        design = design_of(samples)
        labels = Labels(lists, samples, design.split(exact.astype(np.float64)))
        outcome, fits = self._explore(samples, prober, targets, design, labels)
        if not outcome.chosen and design.holds_out_documents and design.documents < _FEW_DOCUMENTS:
            design = design_of(samples, hold_out_documents=False)
            labels = Labels(lists, samples, design.split(exact.astype(np.float64)))
            outcome, fits = self._explore(samples, prober, targets, design, labels)
        if not outcome.chosen:
            raise CalibrationError(outcome)

        setting = outcome.chosen.setting
        fit = fits[setting]
        estimates = estimate_weights(lists, samples, fit.held_out, design.split(targets.astype(np.float64)))
        saved = self._pipeline.readouts.saved_fusion_weight(self._instruction)
        weight, source = choose_weight(self._search.fusion_weight, estimates, saved)
        seen = {window.source for sample in samples for window in sample.windows}
        readout = Readout(
            setting,
            torch.tensor(fit.weights, dtype=torch.float32),
            fit.offset,
            fit.blank_weight,
            self._fitted_on,
            fit.agreement,
            fit.error,
            weight,
            documents=None if design.holds_out_documents else sorted(seen),
            stand_in=prober.stand_in(setting),
            codec=prober.codec(setting),
            teacher=outcome.teacher,
            cascades=self._teacher is None or self._teacher.cascades,
            window_tokens=round(np.mean([len(window) for sample in samples for window in sample.windows])),
        )
        trials = self._timed(outcome, prober)
        self._pipeline.readouts.save(readout)
        return replace(
            outcome, trials=trials, readout=readout, fusion_source=source, fusion_estimate=estimates.without_labels
        )

    def sample(self, ranked: RankedList) -> Sample:
        """With windows that fit a pair in either order."""
        prompter = self._pipeline.model.prompter
        prompts = [prompter.prompt(ranked.query, self._instruction, order) for order in get_args(Order)]
        shortest = min(prompts, key=lambda prompt: prompt.room)
        chance = random.Random(ranked.query)
        each = self._on_prefixes.windows(shortest, ranked.candidates)
        drawn = [chance.sample(own, min(len(own), _MOST_WINDOWS)) for own in each]
        if self._reader:
            drawn = list(map(self._texts.readable, ranked.candidates, drawn, each))
        windows = [window for own in drawn for window in own]
        return Sample(ranked.query, ranked.candidates, windows, list(map(len, drawn)))

    def _targets(self, lists: Sequence[RankedList]) -> tuple[list[Sample], States, States]:
        """The samples, `exact`'s margins, and what to fit. A teacher goes first, since it may refuse a document."""
        pipeline = self._pipeline
        samples = [self.sample(ranked) for ranked in lists]
        targets = None
        if self._reader:
            targets = teaching.read_by(self._reader, self._texts, pipeline, samples)
        elif self._teacher:
            targets = teaching.looked_up(self._teacher, lists)
        pairs = sum(len(sample.windows) for sample in samples)
        with progress_bar("scoring exactly", pairs, "pairs", pipeline.settings.progress) as bar:
            exact = exact_margins(pipeline, samples, self._instruction, bar.update)
        if self._teacher and not self._reader:
            samples, exact = teaching.at_best_windows(samples, exact)
        return samples, exact, exact if targets is None else targets

    def _explore(
        self, samples: Sequence[Sample], prober: Prober, targets: States, design: Design, labels: Labels
    ) -> tuple[Calibration, dict[FastSetting, Fit]]:
        search = self._search
        ground = self._ground(samples, prober, targets, design)
        outcome = Calibration(
            [],
            None,
            len(samples),
            documents_held_out=design.holds_out_documents,
            max_bytes=search.max_bytes,
            teacher=self._teacher.name if self._teacher else None,
        )

        def searched(judge: Judge) -> list[FastSetting]:
            stages = Stages(ground, search, judge)
            stages.run()
            return stages.adequate()

        adequate = []
        asks_labels = search.has_bar and search.target is None and (labels.any or search.max_loss is not None)
        if asks_labels and len(labels) >= LEAST_LABELLED:
            adequate = searched(ByLabels(labels, search.allowed_loss, self._seed))
        if adequate:
            outcome = replace(outcome, max_loss=search.allowed_loss)
        else:
            target = self._target(ground)
            adequate = searched(ByAgreement(target))
            if asks_labels and len(labels) >= LEAST_LABELLED:  # they could prove nothing, but may still speak against
                adequate = [own for own in adequate if labels.losses(ground.fits[own]).mean() <= search.allowed_loss]
            outcome = replace(outcome, target=target, fallback=_too_few(labels, search) if asks_labels else None)
        trials = []
        for setting in filter(search.allows, ground.fits):
            fit = ground.fits[setting]
            loss = float(labels.losses(fit).mean()) if len(labels) else None
            trials.append(Trial(setting, fit.agreement, fit.error, *ground.cost(setting), loss, setting in adequate))
        return replace(outcome, trials=sorted(trials, key=lambda trial: trial.price)), ground.fits

    def _target(self, ground: Ground) -> float:
        search = self._search
        if search.target is not None:
            return search.target
        if not search.has_bar:
            return -1.0
        if not self._teacher:
            return DEFAULT_AGREEMENT
        if not ground.fits:
            plain = plain_setting(ground, search)
            ground.measure(plain, range(search.depth or plain.first + 1, plain.depth + 1))
        best = max(fit.agreement for fit in ground.fits.values())
        return round(float(np.clip(best - _UNDER_BEST_AGREEMENT, _LEAST_TEACHER_AGREEMENT, DEFAULT_AGREEMENT)), 3)

    def _ground(self, samples: Sequence[Sample], prober: Prober, targets: States, design: Design) -> Ground:
        pipeline = self._pipeline
        model = pipeline.model
        fits: dict[FastSetting, Fit] = {}

        def measure(setting: FastSetting, depths: range) -> None:
            with progress_bar(f"trying {setting}", len(targets), "pairs", pipeline.settings.progress) as bar:
                states, blanks = prober.states(setting, depths, bar.update, design.holds_out_documents)
            for index, depth in enumerate(depths):
                fit = fit_readout(states[:, index], blanks[:, index], targets, design, self._search.pool_mean)
                fits.setdefault(replace(setting, depth=depth), fit)

        def most_components(setting: FastSetting) -> int:
            if design.documents < _FEW_DOCUMENTS or not self._can_code:
                return 0
            return min(len(prober.specimens(setting)) // _TOKENS_A_COMPONENT, _MOST_COMPONENTS)

        # On a GPU, int8 is not known to be faster, so it has to be asked for.
        is_plain_cpu = not model.placement.on_gpu and model.numerics.products == "plain"
        has_sheets = any(window.sheets for sample in samples for window in sample.windows)
        # Query first runs on visual tokens, so a store that keeps none would encode its pages for every query.
        lacks_visual_tokens = has_sheets and pipeline.store.disk and not pipeline.store.disk.keeps_visual_tokens()
        return Ground(
            "document-first" if lacks_visual_tokens else model.profile.order,
            self._shape.layers,
            self._shape.prefix_channels(1),
            has_sheets,
            most_components,
            is_plain_cpu and pipeline.settings.backend == "native" and has_int8_instructions(),
            cache(Costs(pipeline, samples, self._instruction)),
            measure,
            fits,
        )

    def _timed(self, outcome: Calibration, prober: Prober) -> list[Trial]:
        """On vLLM each depth would need an engine of its own."""
        timed = outcome.frontier if self._pipeline.settings.backend == "native" else []
        return [replace(own, speed=prober.speed(own.setting)) if own in timed else own for own in outcome.trials]


def _too_few(labels: Labels, search: Search) -> str:
    if len(labels) < LEAST_LABELLED:
        return f"labels tell the candidates apart in {len(labels)} lists, and choosing by NDCG needs {LEAST_LABELLED}"
    return f"{len(labels)} labelled lists are too few to show any setting within {search.allowed_loss} points of exact"
