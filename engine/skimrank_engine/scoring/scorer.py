"""Each candidate's logit: windows are fetched a batch at a time, while the device works on the batch before."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

from ..base.streams import progress_bar
from ..errors import NotFiniteError
from ..models.prompts import Prompt
from ..pairs.corpus import Candidate, Owners, owners_of
from ..pairs.windows import NO_DOCUMENT, Window
from ..runtime.interface import Backend, Pair
from ..runtime.scheduler import Scheduler, Stage
from .results import Part, Result
from .routes import Route, Work

R = TypeVar("R")

_BATCHES_IN_FLIGHT = 2


class Scorer:
    def __init__(self, scheduler: Scheduler, backend: Backend, progress: bool) -> None:
        self._scheduler = scheduler
        self._backend = backend
        self._progress = progress

    def score(
        self,
        route: Route,
        prompt: Prompt,
        candidates: Sequence[Candidate],
        most_tokens: int | None = None,
        per_window: bool = False,
        shortlist: Callable[[Candidate, list[Window]], list[Window]] | None = None,
    ) -> list[Result]:
        """One for each candidate or window, in order, with `score` left for the ranking to fill in."""
        if route.readout:
            route.readout.check_holds_for(candidates)
        windows = route.windows(prompt, candidates, most_tokens)
        if shortlist:
            windows = list(map(shortlist, candidates, windows))
        # Copies of a document run once, so they tie exactly.
        distinct = {window.key: window for own in windows for window in own}
        values = self._logits(route, prompt, list(distinct.values()), owners_of(candidates))
        logits = dict(zip(distinct, values, strict=True))
        if not math.isfinite(sum(values)):
            for candidate, own in zip(candidates, windows, strict=True):
                if not all(math.isfinite(logits[window.key]) for window in own):
                    raise NotFiniteError(f"{candidate.name}: the model's score is not finite; try a wider dtype")

        mode = route.exit.mode
        prompt_tokens = len(prompt.head) + len(prompt.tail)
        results = []
        groups: Iterable[tuple[Candidate, list[Window]]] = zip(candidates, windows, strict=True)
        if per_window:
            groups = [(candidate, [window]) for candidate, own in groups for window in own]
        for candidate, own in groups:
            first = own[0]
            logit = logits[first.key]
            parts = [Part(logit, *first.place)]
            best = 0
            tokens = prompt_tokens + len(first.ids)
            if len(own) > 1:
                parts += [Part(logits[window.key], *window.place) for window in own[1:]]
                best = max(range(len(parts)), key=[part.logit for part in parts].__getitem__)
                logit = parts[best].logit
                tokens = sum(prompt_tokens + len(window) for window in own)
            layout = candidate.outline.layout
            # By position, which is quicker than by name.
            results.append(
                Result(
                    candidate.index,
                    candidate.id,
                    math.nan,
                    logit,
                    first.truncated,
                    mode,
                    best,
                    parts,
                    layout.text_as,
                    layout.warnings,
                    tokens,
                )
            )
        return results

    def run(self, stage: Stage[Pair, R], work: Iterator[Work]) -> Iterator[Sequence[R]]:
        running: deque[Future[Sequence[R]]] = deque()
        try:
            for pairs, tokens in work:
                running.append(self._scheduler.submit(stage, pairs, tokens))
                if len(running) > _BATCHES_IN_FLIGHT:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            for future in running:
                future.cancel()

    def _logits(self, route: Route, prompt: Prompt, windows: list[Window], owners: Owners) -> list[float]:
        if not windows:
            return []
        stage, readout = self._backend.stage(route.exit), route.readout
        batches = self.run(stage, request_work(route, prompt, windows, owners, stage.budget))
        margins = list(next(batches))
        pairs = len(windows) + bool(readout and readout.blank_weight)
        if len(margins) < pairs:  # a request of one batch is spared the cost of a bar
            with progress_bar("scoring", pairs, "pairs", self._progress) as bar:
                for batch in batches:
                    margins += batch
                    bar.update(len(margins) - bar.n)
        if not readout:
            return margins
        offset = readout.offset + (readout.blank_weight * margins.pop(0) if readout.blank_weight else 0)
        return [margin + offset for margin in margins]


def request_work(
    route: Route, prompt: Prompt, windows: Sequence[Window], owners: Owners, budget: int
) -> Iterator[Work]:
    """Where the readout needs it, the first pair is the prompt with no document, whose margin tells the offset."""
    work = route.work(prompt, windows, owners, budget)
    if route.readout and route.readout.blank_weight:
        pairs, tokens = next(work)
        yield Work([Pair(prompt, NO_DOCUMENT), *pairs], tokens + len(prompt.tail))
    yield from work
