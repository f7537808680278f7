"""Running any setting over the samples, by the path that would serve it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import torch

from ...pairs.windows import NO_DOCUMENT, Window
from ...runtime.codec import Codec
from ...runtime.interface import Pair, StandIn
from ...runtime.native import Runner
from ...scoring.forming import Forming
from ...scoring.pipeline import Pipeline
from ...scoring.prefixes import Prefixes
from ...scoring.readout import FastSetting
from ...scoring.routes import Route, Work
from ...store.entry import Entry
from .specimens import Specimens
from .states import Advance, Pass, Sample, States, run_pass
from .wholes import FOLDS, Wholes

_TIMINGS = 3  # the first loads and compiles


class Prober:
    def __init__(self, pipeline: Pipeline, samples: Sequence[Sample], instruction: str, seed: int) -> None:
        self._pipeline = pipeline
        self._samples = samples
        self._instruction = instruction
        self._seed = seed
        self._specimens: dict[bool, Specimens] = {}  # with the lead, and without
        self._most_components: dict[range, int] = {}  # by band
        self.rows = sum(len(sample.windows) for sample in samples)

    def states(self, setting: FastSetting, depths: range, advance: Advance, as_new: bool) -> tuple[States, States]:
        """As `run_pass` gives them. `depths` end with the setting's own. `as_new` codes documents as if unseen."""
        pipeline = self._pipeline
        route, runner = self._runner(setting, captures=False)
        prompts = [route.prompt(sample.query) for sample in self._samples]
        if not route.prefixes:
            pairs = (
                pair
                for prompt, sample in zip(prompts, self._samples, strict=True)
                for work in route.work(prompt, sample.windows, sample.owners, pipeline.batch_tokens)
                for pair in work.pairs
            )
            return run_pass(pipeline, Pass(route, runner, depths, prompts, enumerate(pairs)), self.rows, advance)
        codecs = [self.codec(setting, fold if as_new else None) for fold in range(FOLDS)]
        shapes = [route.prefixes.shape._replace(codec=codec) for codec in codecs]
        narrow = partial(self._wholes.narrowed, setting, [Forming(pipeline.model, shape) for shape in shapes])
        pass_ = Pass(route, runner, depths, prompts, self._wholes.pairs(prompts, setting), narrow)
        return run_pass(pipeline, pass_, self.rows, advance)

    def speed(self, setting: FastSetting) -> float:
        """Pairs a second on one list of middling length, whose prefixes are in memory and decoded."""
        pipeline = self._pipeline
        route, runner = self._runner(setting, captures=True)
        sample = sorted(self._samples, key=lambda own: len(own.query))[len(self._samples) // 2]
        zeros = [self._zeros(route.prefixes, window) for window in sample.windows] if route.prefixes else []
        seconds = []
        for _ in range(_TIMINGS):
            start = time.perf_counter()
            prompt = route.prompt(sample.query)
            pairs = [Pair(prompt, window, (), prefix) for window, prefix in zip(sample.windows, zeros, strict=False)]
            if pairs:
                work = iter([Work([Pair(prompt, NO_DOCUMENT), *pairs], pipeline.batch_tokens)])
            else:
                work = route.work(prompt, sample.windows, sample.owners, pipeline.batch_tokens)
            list(pipeline.scorer.run(runner.stage, work))
            seconds.append(time.perf_counter() - start)
        return len(sample.candidates) / min(seconds)

    def stand_in(self, setting: FastSetting) -> StandIn | None:
        return self.specimens(setting).stand_in(setting.first) if setting.first else None

    def codec(self, setting: FastSetting, without_fold: int | None = None) -> Codec | None:
        """Try a band's larger codecs first, and its smaller ones cost no more fitting."""
        if not setting.components:
            return None
        band = range(setting.first, setting.depth)
        most = self._most_components[band] = max(setting.components, self._most_components.get(band, 0))
        if without_fold is None:
            most = setting.components
        return self.specimens(setting).codec(band, setting.components, most, without_fold)

    def specimens(self, setting: FastSetting) -> Specimens:
        has_lead = setting.tail != "whole"
        if has_lead not in self._specimens:
            prefixes = self._pipeline.router.trial(setting, self._instruction).prefixes
            assert prefixes
            self._specimens[has_lead] = Specimens(self._pipeline, self._wholes, prefixes, self._seed)
        return self._specimens[has_lead]

    def _runner(self, setting: FastSetting, captures: bool) -> tuple[Route, Runner]:
        pipeline = self._pipeline
        route = pipeline.router.trial(setting, self._instruction)
        exit_ = replace(route.exit, stand_in=self.stand_in(setting))
        return route, Runner(pipeline.model, pipeline.tiers, exit_, pipeline.batch_tokens, captures)

    def _zeros(self, prefixes: Prefixes, window: Window) -> Entry:
        """A prefix of the window's size, which takes as long as its own would."""
        shape, placement = self._pipeline.model.description.decoder, self._pipeline.model.placement
        size = prefixes.shape.setting.band, 2 * shape.kv_heads, prefixes.tokens(window)
        zeros = partial(torch.zeros, device=placement.device)

        def allocate() -> Entry:
            if prefixes.shape.form == "full":
                return Entry("", "", zeros(*size, shape.head_dim, dtype=placement.dtype))
            return Entry("", "", zeros(*size, shape.head_dim, dtype=torch.int8), zeros(size, dtype=torch.float32))

        return self._pipeline.scheduler.call(allocate)

    @cached_property
    def _wholes(self) -> Wholes:
        return Wholes(self._pipeline, self._samples, self._instruction)
