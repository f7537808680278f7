"""vLLM as a backend: one engine for `exact`, and a shallow one for readouts, each started when first needed."""

import itertools
import pickle
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path

from ...base import forks
from ...base.extras import require
from ...errors import SkimrankError
from ...models.model import Model
from ...models.segment import text_segment
from ...settings import Settings
from ...store.budgets import Budgets
from ...store.entry import Entry
from ...store.store import Store
from ...store.tiers import Tiers
from ..interface import Exit, Pair, filler
from ..scheduler import Stage, StoppedError
from . import arguments
from .adapters import export_adapters
from .messages import Keep, Parcel, Request, Start, describe
from .preamble import Preamble, blank_prefix
from .process import EngineProcess
from .receipts import KeepingExit, Ledger, Receipt


class VllmBackend:
    def __init__(
        self, settings: Settings, model: Model, store: Store, tiers: Tiers, budgets: Budgets, budget: int
    ) -> None:
        require("vllm", "vllm")
        arguments.check(settings, model)
        self._settings = settings
        self._model = model
        self._store = store
        self._tiers = tiers
        self._budgets = budgets
        self._budget = budget
        folder, self._remove_folder = forks.scratch_folder(self)
        self._folder = Path(folder)
        try:
            self._adapters = export_adapters(model, settings.adapters, self._folder) if settings.adapters else ({}, 0)
        except SkimrankError:
            self._remove_folder()
            raise
        self.engines: dict[range | None, EngineProcess] = {}  # by a readout's layers; None is `exact`
        self.counts: Counter[str] = Counter()
        self._ledger = Ledger(0)  # until the engine for `exact` says how much room it has
        self._starting = threading.Lock()
        self._numbers = itertools.count()
        self._closed = False
        self._stage = lru_cache(8)(self._new_stage)
        self._preamble = lru_cache(8)(self._new_preamble)

    def stage(self, exit_: Exit) -> Stage[Pair, float]:
        """An engine starts here, on the request's thread, so that the other goes on scoring meanwhile."""
        engine = self._engine(exit_)
        if isinstance(exit_, KeepingExit) and engine.ready.has_plain_cache and not exit_.kept_head.is_filled:
            self._keep_head(exit_)
        return self._stage(exit_)

    def warm_up(self, exit_: Exit) -> None:
        model = self._model
        pair = filler(model, text_segment([model.prompter.filler_token]) if exit_.head is None else exit_.head, 1)
        if _has_preamble(exit_):
            pair = pair._replace(prefix=blank_prefix(model, exit_))
        self.stage(exit_).launch([pair])()

    def close(self) -> None:
        with self._starting:
            self._closed = True
            while self.engines:
                self.engines.popitem()[1].close()
        self._stage.cache_clear()
        self._preamble.cache_clear()
        self._remove_folder()

    def _new_stage(self, exit_: Exit) -> Stage[Pair, float]:
        return Stage(exit_.mode, self._budget, partial(self._launch, exit_))

    def _launch(self, exit_: Exit, pairs: Sequence[Pair]) -> Callable[[], Sequence[float]]:
        receipts = [pair.prefix for pair in pairs if isinstance(pair.prefix, Receipt)]
        to_fill = {receipt.key: receipt for receipt in self._ledger.admit(receipts)}
        states = self._preamble(exit_).states([pair.prompt for pair in pairs]) if _has_preamble(exit_) else {}
        requests = []
        named: list[Entry] = []
        for pair in pairs:
            request, entries = describe(pair, self._model.prompter.image_token, exit_.pooled, self._head(exit_, pair))
            if pair.prefix and (receipt := to_fill.get(pair.prefix.key)):
                first = len(pair.prompt.head)
                request = request._replace(keep=Keep(receipt.key, first, first + receipt.tokens))
            requests.append(request._replace(states=states[pair.prompt]) if states else request)
            named += entries
        return self._send(exit_, requests, named, list(to_fill.values()))

    def _head(self, exit_: Exit, pair: Pair) -> Entry | None:
        """The keys and values that the pair's prefix follows, or None if the whole pair runs."""
        if _has_preamble(exit_):
            return self._preamble(exit_).head
        if not isinstance(exit_, KeepingExit) or not pair.prefix:
            return None
        is_empty = isinstance(pair.prefix, Receipt) and not pair.prefix.is_filled
        return None if is_empty else exit_.kept_head

    def _keep_head(self, exit_: KeepingExit) -> None:
        assert exit_.head is not None
        receipt = exit_.kept_head
        request, _ = describe(filler(self._model, exit_.head, 1), self._model.prompter.image_token, False, None)
        self._send(exit_, [request._replace(keep=Keep(receipt.key, 0, receipt.tokens))], [], [receipt])()

    def _send(
        self, exit_: Exit, requests: list[Request], named: Sequence[Entry], to_fill: Sequence[Receipt]
    ) -> Callable[[], Sequence[float]]:
        """The entries that the requests name, and the receipts that they fill, are held until the reply."""
        for receipt in to_fill:
            self._ledger.watch(receipt)
        released = self._ledger.take_released() if exit_.mode == "exact" else []
        codec = exit_.codec.key if exit_.codec else None
        parcel = Parcel(next(self._numbers), requests, exit_.weights.numpy(), {}, released, codec)
        engine = self._submit(exit_, parcel)

        def wait() -> Sequence[float]:
            reply = engine.reply(parcel.number)
            while reply.missing:  # never written, or evicted or deleted since; but the pairs still hold them
                entries = {entry.key: entry for entry in named if not isinstance(entry, Receipt)}
                for key in reply.missing:
                    is_codec = key == parcel.codec
                    parcel.enclosed[key] = (
                        pickle.dumps(exit_.codec) if is_codec else b"".join(entries[key].file_parts())
                    )
                reply = self._submit(exit_, parcel).reply(parcel.number)
            for receipt in to_fill:
                receipt.is_filled = True
            self.counts.update(cached_tokens=reply.cached_tokens, enclosed_entries=len(parcel.enclosed))
            return reply.margins

        return wait

    def _submit(self, exit_: Exit, parcel: Parcel) -> EngineProcess:
        engine = self._engine(exit_)
        if engine.submit(parcel):
            return engine
        with self._starting:  # another thread is replacing it, unless it died
            if engine in self.engines.values():
                raise StoppedError("vLLM stopped")
        return self._submit(exit_, parcel)

    def _engine(self, exit_: Exit) -> EngineProcess:
        band = range(exit_.first, exit_.depth) if exit_.mode == "fast" else None
        if not (engine := self.engines.get(band)):
            with self._starting:
                if self._closed:
                    raise StoppedError("the reranker is closed")
                engine = self.engines[band] = self.engines.get(band) or self._start(band)
        return engine

    def _start(self, band: range | None) -> EngineProcess:
        settings = self._settings
        model = self._model
        if band:  # one shallow engine at a time, or each new calibration would leave one behind
            for other in [other for other in self.engines if other]:
                self.engines.pop(other).close()
        adapters, rank = ({}, 0) if band else self._adapters
        layers = band or range(model.description.decoder.layers)
        start = Start(
            arguments.engine_arguments(settings, model, layers, self._budget, self._folder, len(adapters), rank),
            str(self._store.folder),
            self._budgets.worker_gpu,
            self._budgets.worker_host,
            model.prompter.image_token,
            adapters,
            keeps_prefixes=not band and settings.prefix_cache and model.profile.order == "document-first",
            score_head=None if band or model.score_head.is_dot_product else pickle.dumps(model.score_head),
            rotary=model.description.rotary,
        )
        engine = EngineProcess(start, self._folder, arguments.environment(settings, model))
        if not band:
            self._ledger = Ledger(engine.ready.shelf_bytes // arguments.token_bytes(settings, model, len(layers)))
        return engine

    def _new_preamble(self, exit_: Exit) -> Preamble:
        if not self._engine(exit_).ready.has_plain_cache:
            raise SkimrankError(
                "stored prefixes need an unquantised cache and vLLM's FLASH_ATTN, FLASHINFER or TRITON_ATTN backend"
            )
        return Preamble(self._model, self._tiers, exit_)


def _has_preamble(exit_: Exit) -> bool:
    return exit_.mode == "fast" and exit_.prefixes is not None
