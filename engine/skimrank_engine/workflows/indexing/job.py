"""One call of `index`, on one store or on shards: survey the documents, estimate their size, and store them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from ...datasets.corpora import DocumentFiles
from ...documents.source import Document, Limits
from ...errors import SkimrankError
from ...store.counts import IndexCounts
from .claims import Holdings
from .surveying import Documents, Incoming, Survey, index_files, survey

if TYPE_CHECKING:  # it loads torch, and `IndexOptions` travels through processes that have no use for that
    from .indexer import Estimate


@dataclass(frozen=True)
class IndexOptions:
    instruction: str | None = None
    replace: bool = False  # lets a file take an id that another document has
    prefixes: bool = False  # also stores those of `exact` mode
    prune: bool = False  # removes the documents whose file or row has gone from these sources


class Writer(Protocol):
    """An `Indexer`, or what feeds one on each shard."""

    def estimate(self, count: int, sample: Sequence[tuple[str, Document]]) -> "Estimate": ...

    def run(self, documents: Incoming, count: int, replace: bool) -> IndexCounts: ...


@dataclass(frozen=True)
class IndexJob:
    writer: Writer
    holdings: Holdings
    delete: Callable[[Sequence[str]], object]
    limits: Limits
    options: IndexOptions
    on_estimate: Callable[["Estimate"], object] | None

    def run(self, documents: Documents) -> IndexCounts:
        """It passes over the documents twice."""
        if isinstance(documents, DocumentFiles):
            choices = self.options.replace, self.options.prune
            return index_files(documents, self.holdings, self.limits, *choices, self.write, self.delete)
        if self.options.prune:
            raise SkimrankError("prune needs DocumentFiles, since only files say where a document came from")
        return self.write(survey(documents), documents)

    def write(self, surveyed: Survey, incoming: Incoming) -> IndexCounts:
        estimate = self.writer.estimate(*surveyed)
        if self.on_estimate:
            self.on_estimate(estimate)
        return self.writer.run(incoming, estimate.documents, self.options.replace)
