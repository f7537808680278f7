"""vLLM as a backend: one engine for `exact`, and a shallow one for readouts, each started when first needed."""

import itertools
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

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
from ..packing import run_head
from ..scheduler import Stage, StoppedError
from . import arguments
from .adapters import export_adapters
from .messages import Parcel, Start, describe
from .process import EngineProcess


class VllmBackend:
    def __init__(
        self, settings: Settings, model: Model, store: Store, tiers: Tiers, budgets: Budgets, budget: int
    ) -> None:
        require("vllm", "vllm")
        arguments.check(settings, model)
        self._settings, self._model, self._store, self._tiers, self._budget = settings, model, store, tiers, budget
        self._scratch = TemporaryDirectory(prefix="skimrank-vllm-")
        self._folder = Path(self._scratch.name)
        try:
            self._adapters = export_adapters(model, settings.adapters, self._folder) if settings.adapters else ({}, 0)
        except SkimrankError:
            self._scratch.cleanup()
            raise
        self._budgets = budgets
        self.engines: dict[int | None, EngineProcess] = {}  # by a readout's depth; None is `exact`
        self.counts: Counter[str] = Counter()
        self._starting = threading.Lock()
        self._numbers = itertools.count()
        self._closed = False
        self._stage = lru_cache(8)(self._new_stage)
        self._head = lru_cache(8)(self._run_head)

    def stage(self, exit_: Exit) -> Stage[Pair, float]:
        """An engine starts here, on the request's thread, so that the other goes on scoring meanwhile."""
        self._engine(exit_)
        return self._stage(exit_)

    def warm_up(self, exit_: Exit) -> None:
        model = self._model
        pair = filler(model, text_segment([model.prompter.yes]) if exit_.head is None else exit_.head, 1)
        if exit_.prefixes == "int8":
            shape = model.description.decoder
            values = torch.zeros(exit_.depth, 2 * shape.kv_heads, 1, shape.head_dim, dtype=torch.int8)
            scales = torch.ones(values.shape[:3], dtype=torch.float32)
            pair = pair._replace(prefix=Entry(f"warm-up-{exit_.depth}", "", values, scales))
        self.stage(exit_).launch([pair])()

    def close(self) -> None:
        with self._starting:
            self._closed = True
            while self.engines:
                self.engines.popitem()[1].close()
        self._stage.cache_clear()
        self._head.cache_clear()
        self._scratch.cleanup()

    def _new_stage(self, exit_: Exit) -> Stage[Pair, float]:
        return Stage(exit_.mode, self._budget, partial(self._launch, exit_))

    def _launch(self, exit_: Exit, pairs: Sequence[Pair]) -> Callable[[], Sequence[float]]:
        described = []
        for pair in pairs:
            head = self._head(exit_) if pair.prefix or exit_.prefixes == "int8" else None
            described.append(describe(pair, self._model.prompter.image_token, exit_.pooled, head))
        entries = {entry.key: entry for _, own in described for entry in own}
        batch = Parcel(next(self._numbers), [job for job, _ in described], exit_.weights.numpy(), {})
        first = self._submit(exit_, batch)

        def wait() -> Sequence[float]:
            reply = first.reply(batch.number)
            while reply.missing:  # never written, or evicted or deleted since; but the pairs still hold them
                batch.enclosed.update({key: b"".join(entries[key].file_parts()) for key in reply.missing})
                reply = self._submit(exit_, batch).reply(batch.number)
            self.counts.update(cached_tokens=reply.cached_tokens, enclosed_entries=len(batch.enclosed))
            return reply.margins

        return wait

    def _submit(self, exit_: Exit, batch: Parcel) -> EngineProcess:
        engine = self._engine(exit_)
        if engine.submit(batch):
            return engine
        with self._starting:  # another thread is replacing it, unless it died
            if engine in self.engines.values():
                raise StoppedError("vLLM stopped")
        return self._submit(exit_, batch)

    def _engine(self, exit_: Exit) -> EngineProcess:
        depth = exit_.depth if exit_.mode == "fast" else None
        if not (engine := self.engines.get(depth)):
            with self._starting:
                if self._closed:
                    raise StoppedError("the reranker is closed")
                engine = self.engines[depth] = self.engines.get(depth) or self._start(depth)
        return engine

    def _start(self, depth: int | None) -> EngineProcess:
        settings, model = self._settings, self._model
        if depth:  # one shallow engine at a time, or each new calibration would leave one behind
            for other in [other for other in self.engines if other]:
                self.engines.pop(other).close()
        adapters, rank = ({}, 0) if depth else self._adapters
        layers = depth or model.description.decoder.layers
        start = Start(
            arguments.engine_arguments(settings, model, layers, self._budget, self._folder, len(adapters), rank),
            str(self._store.folder),
            self._budgets.worker_gpu,
            self._budgets.worker_host,
            model.prompter.image_token,
            adapters,
        )
        return EngineProcess(start, self._folder, arguments.environment(settings, model))

    def _run_head(self, exit_: Exit) -> Entry:
        """The keys and values before every document, laid out as a prefix."""
        if not self._engine(exit_).loads_prefixes:
            raise SkimrankError(
                "stored prefixes need an unquantised cache and vLLM's FLASH_ATTN, FLASHINFER or TRITON_ATTN backend"
            )
        assert exit_.head is not None
        states = run_head(self._model, self._tiers, exit_.head, exit_.depth)
        return Entry(f"head-{exit_.head.key}-{exit_.depth}", "", states.transpose(1, 2).contiguous().cpu())
