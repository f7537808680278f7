"""Documents to a server's store, in requests that keep within its limits."""

from collections.abc import Iterable, Iterator, Mapping

from skimrank_engine.api.files import Document, Limits, Source
from skimrank_engine.api.sharding import check_ids, read_named
from skimrank_engine.api.values import IndexCounts, IndexingError
from skimrank_engine.errors import SkimrankError

from .transport import ServerError, Transport
from .wire import content

# Small, so that a request ends long before any timeout.
_BATCH_DOCUMENTS = 32
_BATCH_BYTES = 4 << 20


class Upload:
    def __init__(self, transport: Transport, options: Mapping[str, object]) -> None:
        self._transport = transport
        self._options = options
        self._counts = IndexCounts()
        self._failures: dict[str, str] = {}

    def run(self, documents: Iterable[tuple[str, Document]]) -> IndexCounts:
        """It reads `documents` twice."""
        _check_distinct([id_ for id_, _ in documents])
        for batch in self._batches(documents):
            self._send(batch)
        if self._failures:
            raise IndexingError(self._failures, self._counts)
        return self._counts

    def _batches(self, documents: Iterable[tuple[str, Document]]) -> Iterator[list[tuple[str, Source]]]:
        batch: list[tuple[str, Source]] = []
        for id_, document in documents:
            try:
                batch.append((id_, read_named(document, repr(id_), Limits())))
            except SkimrankError as error:
                self._failures[id_] = str(error)
            if len(batch) == _BATCH_DOCUMENTS or sum(source.size for _, source in batch) >= _BATCH_BYTES:
                yield batch
                batch = []
        if batch:
            yield batch

    def _send(self, batch: list[tuple[str, Source]]) -> None:
        body = {**self._options, "documents": {id_: content(source) for id_, source in batch}}
        try:
            self._counts += IndexCounts(**self._transport.post("/v1/documents", body)["counts"])
        except IndexingError as error:
            self._counts += error.counts
            self._failures |= error.failures
        except ServerError as error:
            if error.status != 413:
                raise
            self._send_in_halves(batch, error)

    def _send_in_halves(self, batch: list[tuple[str, Source]], error: ServerError) -> None:
        """Only the server can count pages and tokens."""
        if middle := len(batch) // 2:
            self._send(batch[:middle])
            self._send(batch[middle:])
        else:
            ((id_, source),) = batch
            self._failures[id_] = f"{source.name}: {error}"


def _check_distinct(ids: list[str]) -> None:
    check_ids(ids)
    seen = set()
    for id_ in ids:
        if id_ in seen:
            raise SkimrankError(f"duplicate id {id_!r}; nothing was indexed")
        seen.add(id_)
