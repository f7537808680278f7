"""Scores that are already known, so that an interrupted evaluation resumes."""

import json
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from skimrank_engine.base.hashing import digest
from skimrank_engine.base.streams import progress_bar
from skimrank_engine.errors import SkimrankError, blame

from ..speed.rows import Row
from .task import Task


class Outcome(NamedTuple):
    """One system's work on the tested queries."""

    system: str
    run: dict[str, dict[str, float]]  # in the first stage's order, which therefore breaks ties
    seconds: float | None = None
    note: str | None = None
    cost: Row | None = None


class Journal:
    """A query's scores are keyed by all that could change them: the system, the query, and the candidates."""

    def __init__(self, path: Path) -> None:
        with blame(path, sqlite3.Error):
            self._connection = sqlite3.connect(path, isolation_level=None)
            self._connection.execute("CREATE TABLE IF NOT EXISTS scores (key TEXT PRIMARY KEY, scores, seconds)")

    def complete(
        self,
        system: str,
        identity: object,
        task: Task,
        prepare: Callable[[], object],
        score: Callable[[str], Sequence[float]],
    ) -> Outcome:
        """Scores the queries that are not yet known, after `prepare`, which is not timed."""
        keys = {query: digest(identity, *_inputs(task, query)) for query in task.tested}
        missing = [query for query, key in keys.items() if not self._read(key)]
        if missing:
            prepare()
        with progress_bar(system, len(missing), "queries") as bar:
            for query in missing:
                started = time.perf_counter()
                with blame(f"{system}: query {query!r}", SkimrankError):
                    scores = score(query)
                row = keys[query], json.dumps(scores), time.perf_counter() - started
                self._connection.execute("INSERT OR REPLACE INTO scores VALUES (?, ?, ?)", row)
                bar.update()
        rows = {query: self._read(key)[0] for query, key in keys.items()}
        run = {
            query: dict(zip(task.first_stage[query], json.loads(scores), strict=True))
            for query, (scores, _) in rows.items()
        }
        return Outcome(system, run, sum(seconds for _, seconds in rows.values()))

    def close(self) -> None:
        self._connection.close()

    def _read(self, key: str) -> list[tuple[str, float]]:
        return self._connection.execute("SELECT scores, seconds FROM scores WHERE key = ?", (key,)).fetchall()


def _inputs(task: Task, query: str) -> tuple[object, ...]:
    candidates = task.first_stage[query].items()
    return task.tested[query], [(task.contents[id_], task.items[id_].text, score) for id_, score in candidates]
