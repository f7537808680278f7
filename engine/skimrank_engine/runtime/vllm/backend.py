"""vLLM as a backend: one engine for `exact`, and a shallow one for readouts, each started when first needed."""

import itertools
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from numpy.typing import NDArray

from ...base.extras import require
from ...base.hashing import digest
from ...errors import SkimrankError
from ...models.model import Model
from ...scoring.readout import Readout
from ...settings import Settings
from ...store.entry import Entry
from ...store.store import Store
from ...store.tiers import Tiers
from ..interface import Pair, filler
from ..packing import pack
from ..scheduler import Stage, StoppedError
from . import arguments
from .adapters import export_adapters
from .messages import Batch, Start, describe
from .process import EngineProcess


class VllmBackend:
    def __init__(self, settings: Settings, model: Model, store: Store, tiers: Tiers, budget: int) -> None:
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
        # The workers score from caches of their own, so this process gives up its GPU cache and half of the other.
        tiers.gpu.budget, tiers.host.budget = 0, tiers.host.budget // 2
        self.engines: dict[int | None, EngineProcess] = {}  # by a readout's depth; None is `exact`
        self.counts: Counter[str] = Counter()
        self._starting = threading.Lock()
        self._numbers = itertools.count()
        self._closed = False
        self._stage = lru_cache(8)(self._new_stage)
        self._head = lru_cache(8)(self._run_head)

    def stage(self, readout: Readout | None) -> Stage[Pair, float]:
        """An engine starts here, on the request's thread, so that the other goes on scoring meanwhile."""
        self._engine(readout)
        return self._stage(readout)

    def warm_up(self, readout: Readout | None) -> None:
        pair = filler(self._model, np.array([self._model.prompter.yes]), 1)
        if readout and readout.setting.uses_prefix:
            shape, depth = self._model.description.decoder, readout.setting.depth
            values = torch.zeros(depth, 2 * shape.kv_heads, 1, shape.head_dim, dtype=torch.int8)
            pair = filler(self._model, self._model.prompter.head(readout.instruction), 1)
            pair = pair._replace(
                prefix=Entry(f"warm-up-{depth}", "", values, torch.ones(values.shape[:3], dtype=torch.float32))
            )
        self.stage(readout).launch([pair])()

    def close(self) -> None:
        with self._starting:
            self._closed = True
            while self.engines:
                self.engines.popitem()[1].close()
        self._stage.cache_clear()
        self._head.cache_clear()
        self._scratch.cleanup()

    def _new_stage(self, readout: Readout | None) -> Stage[Pair, float]:
        prompter = self._model.prompter
        weights = readout.weights if readout else self._model.decoder.margin_weights(prompter.yes, prompter.no)
        return Stage("fast" if readout else "exact", self._budget, partial(self._launch, readout, weights.numpy()))

    def _launch(
        self, readout: Readout | None, weights: NDArray[np.float32], pairs: Sequence[Pair]
    ) -> Callable[[], Sequence[float]]:
        head = self._head(readout) if readout and readout.setting.uses_prefix else None
        described = [describe(pair, self._model.prompter.image_token, readout is not None, head) for pair in pairs]
        entries = {entry.key: entry for _, own in described for entry in own}
        batch = Batch(next(self._numbers), [job for job, _ in described], weights, {})
        first = self._submit(readout, batch)

        def wait() -> Sequence[float]:
            reply = first.reply(batch.number)
            while reply.missing:  # never written, or evicted or deleted since; but the pairs still hold them
                batch.enclosed.update({key: entries[key].to_bytes() for key in reply.missing})
                reply = self._submit(readout, batch).reply(batch.number)
            self.counts.update(cached_tokens=reply.cached_tokens, enclosed_entries=len(batch.enclosed))
            return reply.margins

        return wait

    def _submit(self, readout: Readout | None, batch: Batch) -> EngineProcess:
        engine = self._engine(readout)
        if engine.submit(batch):
            return engine
        with self._starting:  # another thread is replacing it, unless it died
            if engine in self.engines.values():
                raise StoppedError("vLLM stopped")
        return self._submit(readout, batch)

    def _engine(self, readout: Readout | None) -> EngineProcess:
        depth = readout.setting.depth if readout else None
        if not (engine := self.engines.get(depth)):
            with self._starting:
                if self._closed:
                    raise StoppedError("the reranker is closed")
                engine = self.engines[depth] = self.engines.get(depth) or self._start(depth)
        if readout and readout.setting.uses_prefix and not engine.loads_prefixes:
            raise SkimrankError(
                "stored prefixes need an unquantised cache and vLLM's FLASH_ATTN, FLASHINFER or TRITON_ATTN backend"
            )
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
            None if settings.gpu_cache_bytes is None else settings.gpu_cache_bytes // 2,
            self._tiers.host.budget // (2 * (settings.tensor_parallel_size or 1)),
            model.prompter.image_token,
            adapters,
        )
        return EngineProcess(start, self._folder, arguments.environment(settings, model))

    def _run_head(self, readout: Readout) -> Entry:
        """The keys and values before every document, laid out as a prefix but not quantised."""
        model, depth = self._model, readout.setting.depth
        head = model.prompter.head(readout.instruction)
        batch = pack(model, self._tiers, [filler(model, head, 1)], depth).batch
        model.decoder.run(batch, depth)
        values = batch.shared.transpose(1, 2).contiguous().cpu()
        return Entry(
            f"head-{digest(head.tobytes(), depth)}", "", values, torch.ones(values.shape[:3], dtype=torch.float32)
        )
