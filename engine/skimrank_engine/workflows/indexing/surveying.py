"""The pass before indexing: counting and sampling the documents, and refusing ids that clash."""

import random
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from itertools import chain
from typing import TypeAlias

from ...datasets.corpora import DocumentFiles
from ...documents.source import Document, Limits
from ...errors import SkimrankError, listed
from ...store.counts import IndexCounts, IndexingError
from ...store.store import check_ids
from .claims import Claim, Claims, Holdings
from .mounts import mount_facts
from .pruning import Pruning

Documents: TypeAlias = Iterable[tuple[str, Document]]
Incoming: TypeAlias = Iterable[tuple[str, Document] | Claim]
Survey: TypeAlias = tuple[int, list[tuple[str, Document]]]  # the count, and a sample

_SAMPLE = 64


def index_files(
    files: DocumentFiles,
    holdings: Holdings,
    limits: Limits,
    replace: bool,
    prune: bool,
    index: Callable[[Survey, Incoming], IndexCounts],
    delete: Callable[[Sequence[str]], object],
) -> IndexCounts:
    """Around `index`, on one store or on shards: refuses clashes first, and removes what has gone after."""
    with closing(Claims(files, holdings, limits, replace)) as claims:
        failures: dict[str, str] = {}
        surveyed = survey(claims.settle())
        prunings = [Pruning(source, claims, holdings) for source in files.paths] if prune else []
        holdings.put_facts(mount_facts(claims.paths()))
        try:
            counts = index(surveyed, claims.settled())
        except IndexingError as error:
            counts, failures = error.counts, error.failures
        for ids in chain(claims.leftovers(), *(pruning.gone() for pruning in prunings)):
            delete(ids)
            counts += IndexCounts(removed=len(ids))
    if failures:
        raise IndexingError(failures, counts)
    return counts


def survey(documents: Documents) -> Survey:
    """The count and an even sample. Ids go into a temporary database, since there may be more than memory holds."""
    sample: list[tuple[str, Document]] = []
    count, chance = 0, random.Random(0)
    with closing(sqlite3.connect("")) as seen:
        seen.execute("CREATE TABLE ids (id TEXT PRIMARY KEY, times INTEGER) WITHOUT ROWID")
        for count, item in enumerate(documents, 1):
            check_ids(item[:1])
            seen.execute("INSERT INTO ids VALUES (?, 1) ON CONFLICT DO UPDATE SET times = times + 1", item[:1])
            if len(sample) < _SAMPLE:
                sample.append(item)
            elif (slot := chance.randrange(count)) < _SAMPLE:
                sample[slot] = item
        if repeated := [id_ for (id_,) in seen.execute("SELECT id FROM ids WHERE times > 1")]:
            raise SkimrankError(f"duplicate id: {listed(repeated)}")
    return count, sample
