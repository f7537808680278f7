"""Indexing as a Ray Data pipeline. Its tasks hand each document to the replica that owns it, which encodes it."""

import json
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import ray.data

from skimrank_engine.base.streams import batches
from skimrank_engine.documents.source import Document, Item, Limits, Source, document_name, read_source
from skimrank_engine.errors import SkimrankError
from skimrank_engine.store.counts import IndexCounts
from skimrank_engine.store.origins import Origin

from .calls import Calls
from .folder import by_shard

if TYPE_CHECKING:
    from skimrank_engine.workflows.indexing.surveying import Incoming

_ITEM = pa.struct({"kind": pa.string(), "data": pa.large_binary()})
_ORIGIN = pa.struct({"path": pa.binary(), "row": pa.string()})
_SOURCES = pa.schema({"id": pa.string(), "name": pa.string(), "items": pa.list_(_ITEM), "origin": _ORIGIN})
_COLUMNS = ["id", "document"]  # of a user's dataset
_SAMPLE, _DOCUMENTS_PER_CALL = 64, 256
# Ray Data cannot pull from the caller's iterator, so that is read a round at a time.
_BLOCK_BYTES, _ROUND_BYTES = 32 << 20, 512 << 20
_LEAST_TASKS, _MOST_TASKS = 2, 8


def read_here(document: Document, otherwise: str, limits: Limits) -> Source:
    """A path means the caller's file, which a node may not have."""
    name = document_name(document, otherwise)
    return Source(read_source(document, name, limits).items, name)


def survey_dataset(dataset: Any) -> tuple[int, list[tuple[str, Document]]]:
    """Only the ids and the first few documents come to the caller."""
    from skimrank_engine.workflows.indexing.surveying import survey

    first = [row for table in _tables(dataset.limit(_SAMPLE)) for row in table.to_pylist()]
    if not first:
        return 0, []
    if missing := [column for column in _COLUMNS if column not in first[0]]:
        raise SkimrankError(f"the dataset has no column named {' or '.join(missing)}")
    count, _ = survey((id_, "") for table in _tables(dataset.select_columns(["id"])) for id_ in table["id"].to_pylist())
    return count, [(row["id"], row["document"]) for row in first]


def feed(
    documents: "Incoming",
    calls: Calls,
    options: tuple[object, ...],
    limits: Limits,
    advance: Callable[[int], object],
) -> tuple[IndexCounts, dict[str, str]]:
    """Returns the counts, and why each document that was not indexed was not."""
    warnings.filterwarnings("ignore", "The maximum number of concurrent tasks for .*_deliver")  # of a small corpus
    failures: dict[str, str] = {}
    counts = IndexCounts()
    shards = len(calls.handles)
    for dataset in _datasets(documents, shards, limits, failures):
        outcomes = dataset.map_batches(
            _deliver,
            fn_args=(calls, options),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.TaskPoolStrategy(size=min(max(shards, _LEAST_TASKS), _MOST_TASKS)),
            num_cpus=0,  # they only wait, and the replicas may hold every core
        )
        for table in _tables(outcomes):
            for outcome in map(json.loads, table["outcome"].to_pylist()):
                if "error" in outcome:
                    raise SkimrankError(outcome["error"])
                counts += IndexCounts(**outcome["counts"])
                failures |= outcome["failures"]
                advance(outcome["documents"])
    return counts, failures


def _datasets(documents: Any, shards: int, limits: Limits, failures: dict[str, str]) -> Iterable[Any]:
    if isinstance(documents, ray.data.Dataset):
        return [documents.select_columns(_COLUMNS)]

    def sources() -> Iterator[tuple[str, Source, Origin | None]]:
        for id_, document, *origin in documents:
            try:
                yield id_, read_here(document, repr(id_), limits), next(iter(origin), None)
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
    return map(ray.data.from_arrow, batches(tables, lambda block: max(block.nbytes, 2 << 20), _ROUND_BYTES))


def _documents(table: Any) -> Iterator[tuple[str, Document, Origin | None]]:
    for row in table.to_pylist():
        if "items" in row:
            source = Source(tuple(Item(**item) for item in row["items"]), row["name"])
            yield row["id"], source, row["origin"] and Origin(**row["origin"])
        else:
            yield row["id"], row["document"], None


def _deliver(table: Any, calls: Calls, options: tuple[object, ...]) -> Iterator[Any]:
    shards = len(calls.handles)
    for documents in batches(_documents(table), lambda _: 1, _DOCUMENTS_PER_CALL * shards):
        owned = by_shard((id_ for id_, _, _ in documents), shards)
        arguments = {shard: ([documents[n] for n in own], len(own), *options) for shard, own in owned.items()}
        try:
            answers = calls.scatter("index", arguments)
        except SkimrankError as error:  # it ends the whole run
            yield _outcome(error=str(error))
            return
        for shard, (counts, failures) in answers.items():
            yield _outcome(documents=len(owned[shard]), counts=asdict(counts), failures=failures)


def _outcome(**facts: object) -> Any:
    return pa.table({"outcome": [json.dumps(facts)]})


def _tables(dataset: Any) -> Iterator[Any]:
    """Runs a dataset that was derived here, and so has its own copy of the settings."""
    context = dataset.context
    context.enable_progress_bars = context.print_on_execution_start = False
    # They would take a task that waits for its replica to be hung, and stall while asking the dashboard about it.
    context.issue_detectors_config.detectors = []
    yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow")
