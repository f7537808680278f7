"""The facade: all that the bindings ask of one process's model and store."""

from collections.abc import Sequence

from .scoring.pipeline import Pipeline


class Engine(Pipeline):
    def delete(self, ids: Sequence[str]) -> None:
        self.forget(self.store.delete(ids))
