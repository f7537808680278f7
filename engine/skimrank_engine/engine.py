"""The facade: all that the bindings ask of a model and its store, and the types that the asking takes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Protocol, Self

from .base.forks import InheritedError
from .base.hashing import digest
from .documents.source import Document, Limits, Source
from .errors import SkimrankError
from .pairs.allowance import Allowance, TooLargeError
from .runtime.scheduler import ABANDONED, StoppedError
from .scoring.fusion import DEFAULT_WEIGHT, WeightRule
from .scoring.pipeline import Pipeline
from .scoring.ranking import RankOptions
from .scoring.readout import Readout
from .scoring.results import Result
from .settings import Mode, Settings
from .store.budgets import default_host_bytes
from .store.counts import IndexCounts
from .workflows.calibration.calibrator import Calibration, CalibrationError, Search
from .workflows.calibration.job import CalibrationOptions, calibrate
from .workflows.indexing.claims import Holdings
from .workflows.indexing.indexer import Estimate, Indexer
from .workflows.indexing.job import IndexJob, IndexOptions
from .workflows.indexing.surveying import Documents
from .workflows.monitoring import SECONDS, Activity, Facts, Histogram, Tallies
from .workflows.rendering import Renderer

__all__ = [
    "ABANDONED",
    "DEFAULT_WEIGHT",
    "SECONDS",
    "Activity",
    "AnyEngine",
    "Calibration",
    "CalibrationError",
    "CalibrationOptions",
    "Documents",
    "Engine",
    "Estimate",
    "Facts",
    "Histogram",
    "IndexOptions",
    "InheritedError",
    "OnEstimate",
    "RankOptions",
    "Readout",
    "Renderer",
    "Search",
    "StoppedError",
    "WeightRule",
    "default_host_bytes",
    "plot_calibration",
]

OnEstimate = Callable[[Estimate], object] | None


class AnyEngine(Protocol):
    """An `Engine` in this process, or one that spreads its documents over an `Engine` for each shard."""

    settings: Settings
    limits: Limits
    facts: Facts

    def rank(
        self,
        query: str,
        documents: Sequence[Document] | None,
        ids: Sequence[str] | None,
        options: RankOptions,
        allowance: Allowance | None = None,
    ) -> list[Result]: ...

    def index(self, documents: Documents, options: IndexOptions, on_estimate: OnEstimate = None) -> IndexCounts: ...

    def admit(self, documents: Mapping[str, Document], allowance: Allowance) -> None:
        """Spends on documents that are about to be indexed. `index` will name those that cannot be read."""

    def calibrate(self, options: CalibrationOptions) -> Calibration: ...

    def delete(self, ids: Sequence[str]) -> None: ...

    def ids(self) -> Iterator[str]: ...

    def count(self) -> int: ...

    def source(self, id_: str) -> Source: ...

    def shortened(self, query: str, tokens: int) -> str: ...

    def prompt_tokens(self, query: str, instruction: str | None) -> int:
        """Of a pair, besides the document's."""

    def fingerprint(self, mode: Mode, instruction: str | None) -> str:
        """It changes with whatever changes a score."""

    def activity(self) -> Sequence[Activity | None]:
        """Of each shard, or of the one process. None for a shard that does not answer."""

    def stopped(self) -> str | None:
        """Why no request can succeed any more. It never blocks."""

    def outage(self) -> str | None:
        """Why some requests would fail now."""

    def warm_up(self, mode: Mode, instruction: str | None) -> None: ...

    def close(self) -> None: ...


class Engine(Pipeline):
    def __init__(self, settings: Settings, limits: Limits) -> None:
        super().__init__(settings, limits)
        self.limits = limits
        self.facts = Facts(self.model.placement.dtype_name, self.model.profile.pair_tokens, self.batch_tokens)
        self.holdings: Holdings = self.store.catalogue
        self._tallies = Tallies()
        self.scheduler.on_batch = self._tallies.add

    def index(self, documents: Documents, options: IndexOptions, on_estimate: OnEstimate = None) -> IndexCounts:
        job = IndexJob(self.indexer(options), self.holdings, self.delete, self.limits, options, on_estimate)
        return job.run(documents)

    def admit(self, documents: Mapping[str, Document], allowance: Allowance) -> None:
        for id_, document in documents.items():
            try:
                self.corpus.read(document, repr(id_), allowance)
            except TooLargeError:
                raise
            except SkimrankError:
                continue

    def calibrate(self, options: CalibrationOptions, documents: Mapping[str, Source] | None = None) -> Calibration:
        return calibrate(self, options, documents)

    def delete(self, ids: Sequence[str]) -> None:
        self.forget(self.store.delete(ids))

    def ids(self) -> Iterator[str]:
        return (id_ for id_, _ in self.store.catalogue.documents())

    def count(self) -> int:
        return self.store.catalogue.count()

    def source(self, id_: str) -> Source:
        (key,) = self.store.sources_of([id_])
        return self.corpus.stored_source(key, repr(id_))

    def shortened(self, query: str, tokens: int) -> str:
        return self.model.prompter.shortened(query, tokens)

    def prompt_tokens(self, query: str, instruction: str | None) -> int:
        prompt = self.router.whole(instruction).prompt(query)
        return len(prompt.head) + len(prompt.tail)

    def fingerprint(self, mode: Mode, instruction: str | None) -> str:
        readout = b"" if mode == "exact" else self.readouts.require(instruction).to_bytes()
        fitted_on = self.readouts.fitted_on(instruction)
        return digest(mode, readout, self.settings.max_length, self.model.identity.visual_tokens, fitted_on)

    def activity(self) -> list[Activity]:
        tiers = self.tiers
        hits = {tier: tiers.hits[tier] for tier in ("gpu", "host", "disk")}
        held = {"gpu": tiers.gpu.used, "host": tiers.host.used}
        return [Activity(self.scheduler.jobs, hits, tiers.hits["miss"], held, self._tallies.read())]

    def stopped(self) -> str | None:
        return self.scheduler.stopped

    def outage(self) -> str | None:
        return self.stopped()

    # A shard is also asked for its own part of a job.

    def within(self, limits: Limits) -> Self:
        """The same model, store and caches, for a caller with its own limits on a document."""
        view = copy(self)
        view.corpus = copy(self.corpus)
        view.limits = view.corpus.limits = limits
        return view

    def indexer(self, options: IndexOptions) -> Indexer:
        self.store.catalogue.require_writable()
        return Indexer(self, options.instruction, options.prefixes)

    def charge(
        self,
        documents: Sequence[Document] | None,
        ids: Sequence[str] | None,
        options: RankOptions,
        allowance: Allowance,
    ) -> None:
        """Spends what `rank` would, and scores nothing."""
        self._candidates(documents, ids, options, allowance)

    def basis(self, mode: Mode, instruction: str | None) -> dict[str, str]:
        """What must be alike for two shards' logits to be compared: each aspect's name, and its fingerprint."""
        basis = self.readouts.fitted_on(instruction)
        if mode != "exact":
            readout = self.readouts.require(instruction)
            basis["readout"] = digest(readout.weights.numpy().tobytes(), readout.offset, readout.fusion_weight)
        return basis

    def save_readout(self, readout: Readout) -> None:
        self.readouts.save(readout)


def plot_calibration(calibration: Calibration, path: Path) -> None:
    from .workflows.calibration import chart  # matplotlib is slow to load

    chart.plot_calibration(calibration, path)
