"""What the bindings may ask of any engine."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from ..base.page_ids import Id
from ..documents.picks import Inline
from ..documents.source import Document, Limits, Source
from ..pairs.allowance import Allowance
from ..scoring.options import PageOptions, SearchOptions
from ..scoring.pipeline import Query
from ..scoring.ranking import RankOptions
from ..scoring.results import Page, Ranking
from ..settings import Mode, Settings
from ..store.counts import IndexCounts
from ..store.hits import Listed
from ..workflows.calibration.job import CalibrationOptions
from ..workflows.calibration.report import Calibration
from ..workflows.indexing.indexer import Estimate
from ..workflows.indexing.job import IndexOptions
from ..workflows.indexing.surveying import Documents
from ..workflows.monitoring import Activity, Facts

OnEstimate = Callable[[Estimate], object] | None


class AnyEngine(Protocol):
    """An `Engine` in this process, or one that spreads its documents over an `Engine` for each shard."""

    settings: Settings
    limits: Limits
    facts: Facts

    def rank(
        self,
        query: Query,
        documents: Sequence[Inline] | None,
        ids: Sequence[Id] | None,
        options: RankOptions,
        allowance: Allowance | None = None,
    ) -> Ranking: ...

    def search(
        self, query: Query, search: SearchOptions, options: RankOptions, allowance: Allowance | None = None
    ) -> Ranking: ...

    def page(self, id_: str, options: PageOptions) -> Page: ...

    def page_labels(self, id_: str) -> list[str] | None:
        """What a PDF calls its pages, as "iv" or "A-1"."""

    def index(self, documents: Documents, options: IndexOptions, on_estimate: OnEstimate = None) -> IndexCounts: ...

    def admit(self, documents: Mapping[str, Document], allowance: Allowance) -> None:
        """Spends on documents that are about to be indexed. `index` will name those that cannot be read."""

    def calibrate(self, options: CalibrationOptions) -> Calibration: ...

    def delete(self, ids: Sequence[str]) -> None: ...

    def ids(self) -> Iterator[str]: ...

    def documents(self, after: str, limit: int, prefix: str) -> list[Listed]:
        """The first `limit` whose ids follow `after` and start with `prefix`."""

    def count(self) -> int: ...

    def source(self, id_: str) -> Source: ...

    def shortened(self, query: str, tokens: int) -> str: ...

    def prompt_tokens(self, query: Query, instruction: str | None) -> int:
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
