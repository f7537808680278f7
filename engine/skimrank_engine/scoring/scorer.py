"""Each candidate's logit: windows are fetched a batch at a time, while the device works on the batch before."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import lru_cache
from typing import TypeVar

from ..base.streams import batches, progress_bar
from ..errors import NotFiniteError
from ..models.model import Model
from ..models.prompts import Prompt
from ..pairs.corpus import Candidate, Use
from ..pairs.windows import NO_DOCUMENT
from ..runtime.interface import Backend, Pair
from ..runtime.scheduler import Scheduler, Stage
from ..settings import Settings
from ..store.tiers import Tiers
from .encoding import Encoder
from .prefixes import Prefixes, prefix_bytes
from .readout import Readout, Setting
from .results import Part, Result
from .subsampling import kept_rows

R = TypeVar("R")

# A stored prefix costs little time, but a batch must still hold it in memory.
PREFIX_TOKENS_PER_TOKEN = 8
# With no GPU cache every prefix crosses the bus. In batches this small, one is copied while another is scored.
_STREAMED_BATCH_BYTES = 64 << 20
_BATCHES_IN_FLIGHT = 2


class Scorer:
    def __init__(
        self,
        model: Model,
        tiers: Tiers,
        encoder: Encoder,
        scheduler: Scheduler,
        backend: Backend,
        budget: int,
        settings: Settings,
    ) -> None:
        self._model, self._encoder, self._scheduler, self._backend = model, encoder, scheduler, backend
        self._progress = settings.progress
        self._streams = model.placement.on_gpu and settings.gpu_cache_bytes == 0
        self.prefixes: Callable[[Setting, str], Prefixes] = lru_cache(8)(
            lambda setting, instruction: Prefixes(
                model, tiers, encoder, scheduler, setting, model.prompter.head(instruction), budget
            )
        )

    def prompt(self, query: str, instruction: str | None, readout: Readout | None) -> Prompt:
        return self._model.prompter.prompt(
            query, instruction, readout.setting.order if readout else self._model.profile.order
        )

    def stable_room(self, room: int) -> int:
        """Rounded down so that queries of similar length see the same windows, and so share their prefixes."""
        return room - room % max(self._model.profile.pair_tokens // 8, 1) or room

    def score(
        self, prompt: Prompt, candidates: Sequence[Candidate], readout: Readout | None, most_tokens: int | None = None
    ) -> list[Result]:
        """In the candidates' order, with `score` left for the ranking to fill in."""
        if readout:
            readout.check_holds_for(candidates)
        room = self.stable_room(prompt.room) if readout and readout.setting.uses_prefix else prompt.room
        cut = self._model.profile.cuts or most_tokens is not None
        windows = [candidate.outline.windows(min(room, most_tokens or room), cut) for candidate in candidates]
        # Copies of a document run once, so they tie exactly.
        uses = {w.key: Use(candidate, w) for candidate, own in zip(candidates, windows, strict=True) for w in own}
        logits = dict(zip(uses, self._logits(prompt, list(uses.values()), readout), strict=True))
        results, overhead = [], len(prompt.head) + len(prompt.tail)
        for index, (candidate, own) in enumerate(zip(candidates, windows, strict=True)):
            values, layout = [logits[window.key] for window in own], candidate.outline.layout
            if not math.isfinite(sum(values)):
                raise NotFiniteError(f"{candidate.name}: the model's score is not finite; try a wider dtype")
            results.append(
                Result(
                    index=index,
                    id=candidate.id,
                    score=math.nan,
                    logit=max(values),
                    truncated=own[0].truncated,
                    mode="fast" if readout else "exact",
                    best_part=values.index(max(values)),
                    parts=[Part(value, *window.place) for value, window in zip(values, own, strict=True)],
                    text_as=layout.text_as,
                    warnings=layout.warnings,
                    tokens=sum(overhead + len(window.ids) for window in own),
                )
            )
        return results

    def pair_batches(
        self, prompt: Prompt, uses: Sequence[Use], setting: Setting | None, instruction: str, budget: int
    ) -> Iterator[tuple[list[Pair], int]]:
        """Batches whose tensors are at hand, each with its count of tokens."""
        stored = setting is not None and setting.uses_prefix

        def tokens(use: Use) -> int:
            if setting and stored and self._streams:
                return max(
                    len(prompt.tail), prefix_bytes(self._model, use.window, setting) * budget // _STREAMED_BATCH_BYTES
                )
            return len(prompt.tail) + len(use.window.ids) // (PREFIX_TOKENS_PER_TOKEN if stored else 1)

        for batch in batches(uses, tokens, budget):
            if setting and stored:
                prefixes = self.prefixes(setting, instruction).fetch(batch)
                pairs = [Pair(prompt, use.window, (), prefix) for use, prefix in zip(batch, prefixes, strict=True)]
            else:
                features = self._encoder.features(batch)
                pairs = [Pair(prompt, use.window, sheets) for use, sheets in zip(batch, features, strict=True)]
                pairs = [self._thinned(pair, setting) for pair in pairs] if setting and setting.keep < 1 else pairs
            yield pairs, sum(map(tokens, batch))

    def run(self, stage: Stage[Pair, R], work: Iterator[tuple[list[Pair], int]]) -> Iterator[Sequence[R]]:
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

    def _logits(self, prompt: Prompt, uses: list[Use], readout: Readout | None) -> list[float]:
        if not uses:
            return []
        stage = self._backend.stage(readout)
        setting, instruction = (readout.setting, readout.instruction) if readout else (None, "")
        work = self.pair_batches(prompt, uses, setting, instruction, stage.budget)
        if readout and readout.blank_weight:
            work = with_blank(prompt, work)
        margins: list[float] = []
        with progress_bar("scoring", len(uses), "pairs", self._progress) as bar:
            for batch in self.run(stage, work):
                margins += batch
                bar.update(min(len(margins), len(uses)) - bar.n)
        if not readout:
            return margins
        offset = readout.offset + (readout.blank_weight * margins.pop(0) if readout.blank_weight else 0)
        return [margin + offset for margin in margins]

    def _thinned(self, pair: Pair, setting: Setting) -> Pair:
        kept = kept_rows(pair.window, pair.features, self._model.prompter.image_token, setting.keep, setting.pattern)
        return pair._replace(window=pair.window.subset(*kept))


def with_blank(prompt: Prompt, work: Iterator[tuple[list[Pair], int]]) -> Iterator[tuple[list[Pair], int]]:
    """Puts first the prompt with no document in it, whose margin tells this query's offset."""
    pairs, tokens = next(work)
    yield [Pair(prompt, NO_DOCUMENT), *pairs], tokens + len(prompt.tail)
    yield from work
