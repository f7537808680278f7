"""Indexing as a Ray Data pipeline. Its tasks hand each document to the replica that owns it, which encodes it."""

import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import ray.data

from skimrank_engine.api.files import Document, Limits, Source
from skimrank_engine.api.sharding import (
    Incoming,
    IndexOptions,
    Item,
    Origin,
    Survey,
    batches,
    read_named,
    survey,
)
from skimrank_engine.api.values import IndexCounts
from skimrank_engine.errors import SkimrankError

from .calls import Calls
from .folder import by_shard

_ITEM = pa.struct({"kind": pa.string(), "data": pa.large_binary()})
_ORIGIN = pa.struct({"path": pa.binary(), "row": pa.string()})
_SOURCES = pa.schema({"id": pa.string(), "name": pa.string(), "items": pa.list_(_ITEM), "origin": _ORIGIN})
_COLUMNS = ["id", "document"]  # of a user's dataset
_SAMPLE, _DOCUMENTS_PER_CALL = 64, 256
# Ray Data cannot pull from the caller's iterator, so that is read a round at a time.
_BLOCK_BYTES, _ROUND_BYTES = 32 << 20, 512 << 20
_LEAST_TASKS, _MOST_TASKS = 2, 8


class Outcome(NamedTuple):
    """Of one call to a shard."""

    documents: int
    counts: IndexCounts
    failures: dict[str, str]


def read_those_that_can_be(documents: Iterable[tuple[str, Document]], limits: Limits) -> dict[str, Source]:
    """Indexing reports the others when their turn comes."""
    sources = {}
    for id_, document in documents:
        with suppress(SkimrankError):
            sources[id_] = read_named(document, repr(id_), limits)
    return sources


def survey_dataset(dataset: Any) -> Survey:
    """Only the ids and the first few documents come to the caller."""
    first = [row for table in _tables(dataset.limit(_SAMPLE)) for row in table.to_pylist()]
    if not first:
        return 0, []
    if missing := [column for column in _COLUMNS if column not in first[0]]:
        raise SkimrankError(f"the dataset has no column named {' or '.join(missing)}")
    count, _ = survey((id_, "") for table in _tables(dataset.select_columns(["id"])) for id_ in table["id"].to_pylist())
    return count, [(row["id"], row["document"]) for row in first]


def feed(
    documents: Incoming, calls: Calls, options: IndexOptions, advance: Callable[[int], object]
) -> tuple[IndexCounts, dict[str, str]]:
    """Returns the counts, and why each document that was not indexed was not."""
    failures: dict[str, str] = {}
    counts = IndexCounts()
    for table in _delivered(documents, calls, options, failures):
        for outcome in map(pickle.loads, table["outcome"].to_pylist()):
            if isinstance(outcome, SkimrankError):
                raise outcome
            counts += outcome.counts
            failures |= outcome.failures
            advance(outcome.documents)
    return counts, failures


def _delivered(documents: Any, calls: Calls, options: IndexOptions, failures: dict[str, str]) -> Iterator[Any]:
    if isinstance(documents, ray.data.Dataset):
        yield from _deliver_in_tasks(documents.select_columns(_COLUMNS), calls, options)
        return
    for blocks in _rounds(documents, len(calls.handles), calls.limits, failures):
        if len(blocks) == 1:  # as a server's requests mostly are; one task would gain nothing, and is slow to start
            yield from _deliver(blocks[0], calls, options)
        else:
            yield from _deliver_in_tasks(ray.data.from_arrow(blocks), calls, options)


def _deliver_in_tasks(dataset: Any, calls: Calls, options: IndexOptions) -> Iterator[Any]:
    warnings.filterwarnings("ignore", "The maximum number of concurrent tasks for .*_deliver")  # of a small corpus
    outcomes = dataset.map_batches(
        _deliver,
        fn_args=(calls, options),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.TaskPoolStrategy(size=min(max(len(calls.handles), _LEAST_TASKS), _MOST_TASKS)),
        num_cpus=0,  # they only wait, and the replicas may hold every core
    )
    return _tables(outcomes)


def _rounds(documents: Incoming, shards: int, limits: Limits, failures: dict[str, str]) -> Iterator[list[Any]]:
    # A path means the caller's file, which a node may not have.
    def sources() -> Iterator[tuple[str, Source, Origin | None]]:
        for id_, document, *origin in documents:
            try:
                yield id_, read_named(document, repr(id_), limits), next(iter(origin), None)
            except SkimrankError as error:
                failures[id_] = str(error)

    def table(block: list[tuple[str, Source, Origin | None]]) -> Any:
        rows = [
            {
                "id": id_,
                "name": source.name,
                "items": list(map(tuple, source.items)),
                "origin": origin and tuple(origin),
            }
            for id_, source, origin in block
        ]
        return pa.Table.from_pylist(rows, _SOURCES)

    least = _BLOCK_BYTES // (_DOCUMENTS_PER_CALL * shards)
    tables = map(table, batches(sources(), lambda pair: max(pair[1].size, least), _BLOCK_BYTES))
    # Blocks of short texts count as 2 MB, which bounds how many a round has.
    return batches(tables, lambda block: max(block.nbytes, 2 << 20), _ROUND_BYTES)


def _documents(table: Any) -> Iterator[tuple[str, Document, Origin | None]]:
    for row in table.to_pylist():
        if "items" in row:
            source = Source(tuple(Item(**item) for item in row["items"]), row["name"])
            yield row["id"], source, row["origin"] and Origin(**row["origin"])
        else:
            yield row["id"], row["document"], None


def _deliver(table: Any, calls: Calls, options: IndexOptions) -> Iterator[Any]:
    shards = len(calls.handles)
    for documents in batches(_documents(table), lambda _: 1, _DOCUMENTS_PER_CALL * shards):
        owned = by_shard((id_ for id_, _, _ in documents), shards)
        arguments = {shard: ([documents[n] for n in own], len(own), options) for shard, own in owned.items()}
        try:
            answers = calls.scatter("index", arguments)
        except SkimrankError as error:  # it ends the whole run
            yield _row(error)
            return
        for shard, (counts, failures) in answers.items():
            yield _row(Outcome(len(owned[shard]), counts, failures))


def _row(outcome: Outcome | SkimrankError) -> Any:
    return pa.table({"outcome": [pickle.dumps(outcome)]})


def _tables(dataset: Any) -> Iterator[Any]:
    """Runs a dataset that was derived here, and so has its own copy of the settings."""
    context = dataset.context
    context.enable_progress_bars = context.print_on_execution_start = False
    # They would take a task that waits for its replica to be hung, and stall while asking the dashboard about it.
    context.issue_detectors_config.detectors = []
    yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow")
