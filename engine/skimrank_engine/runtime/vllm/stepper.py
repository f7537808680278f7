"""Inside an engine's process: vLLM's engine, fed with parcels and stepped by hand."""

import pickle
from collections.abc import Iterator
from pathlib import Path

from vllm import EngineArgs, LLMEngine, PoolingParams
from vllm.lora.request import LoRARequest

from . import internals  # noqa: F401 - registers the model and its loader
from .holding import Ticket
from .messages import Parcel, Ready, Start
from .rendezvous import meet_in_a_file


class Stepper:
    """An engine whose scheduler runs in this process."""

    def __init__(self, start: Start) -> None:
        meet_in_a_file(Path.cwd())
        self._engine = LLMEngine.from_engine_args(EngineArgs(**start.arguments))
        self._adapters = {
            name: LoRARequest(str(number), number, folder)
            for number, (name, folder) in enumerate(start.adapters.items(), 1)
        }
        workers: list[Ready] = self._engine.collective_rpc("open_store", args=(start,))
        self.ready = Ready(all(own.has_plain_cache for own in workers), min(own.shelf_bytes for own in workers))

    def add(self, parcel: Parcel) -> set[str]:
        """Queues the parcel, unless some worker lacks entries; then it returns their keys."""
        # As bytes, since vLLM 0.26 would hand workers large arrays as views of shared memory that it then reuses.
        if missing := set().union(*self._engine.collective_rpc("hold_parcel", args=(pickle.dumps(parcel),))):
            return missing
        for index, request in enumerate(parcel.requests):
            notes = {"ticket": (parcel.number, index), "stored": request.stored}
            self._engine.add_request(
                f"{parcel.number}.{index}",
                {"type": "token", "prompt_token_ids": request.tokens.tolist()},
                PoolingParams(task="classify", use_activation=False, extra_kwargs=notes),
                lora_request=self._adapters.get(request.prompt.adapter),
            )
        return set()

    def step(self) -> Iterator[tuple[Ticket, float, int]]:
        """Each finished request's margin, and how many of its tokens were not computed."""
        for output in self._engine.step():
            number, index = map(int, output.request_id.split("."))
            yield (number, index), output.outputs.data.item(), output.num_cached_tokens

    def close(self) -> None:
        self._engine.engine_core.shutdown()
