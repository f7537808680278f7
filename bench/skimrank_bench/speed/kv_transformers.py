"""transformers with each document's keys and values already on the device, so that only the query's tokens run."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from skimrank_engine.errors import SkimrankError
from skimrank_engine.models.segment import text_segment
from skimrank_engine.runtime.interface import Pair

from .cached_transformers import CachedTransformers
from .job import Job, pair_length
from .padded import Runner
from .rows import Row
from .timing import peak_memory


def time_kv_transformers(job: Job, row: Row) -> None:
    if not job.has_prefixes:
        raise SkimrankError("the query comes first, so a document's keys and values depend on it")
    with peak_memory(job.placement) as peak:
        peer = KvTransformers(job)
        job.judge(row, Runner(job, peer, peer.flops).measure(row, job.warm_up, job.timed))
        row.peak_bytes = peak()
    row.cache = "keys and values"
    row.stored_bytes = sum(peer.prefix(pair).nbytes for pairs in job.timed for pair in pairs) / job.workload.pairs


class _CacheWithRoom:
    """The query's keys and values go into room at the end. transformers' dynamic cache would copy the rest too."""

    def __init__(self, states: Tensor) -> None:
        self._states = states  # [layers, 2, pairs, kv_heads, tokens, head_dim]

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        all_keys, all_values = self._states[layer]
        all_keys[:, :, -keys.shape[2] :] = keys
        all_values[:, :, -keys.shape[2] :] = values
        return all_keys, all_values


class KvTransformers:
    """A prefix ends with the prompt's fixed words, as skimrank's does. Prefixes are padded on the left."""

    length = staticmethod(pair_length)

    def __init__(self, job: Job) -> None:
        self._job = job
        self.cost = job.cost
        self._whole = CachedTransformers(job)
        # Later versions of transformers renamed it.
        is_renamed = "cache" in inspect.signature(self._whole.decoder.forward).parameters
        self._cache_argument = "cache" if is_renamed else "past_key_values"
        distinct = {_key(pair): pair for pairs in (job.warm_up, *job.timed) for pair in pairs}
        self._prefixes = {key: self._build(pair) for key, pair in distinct.items()}

    def prefix(self, pair: Pair) -> Tensor:
        """[layers, 2, kv_heads, tokens, head_dim]"""
        return self._prefixes[_key(pair)]

    def flops(self, pair: Pair) -> float:
        shape = self.cost.shape
        before = self.prefix(pair).shape[3]
        return shape.layers * shape.layer_flops(pair_length(pair) - before, before)

    def collate(self, pairs: Sequence[Pair]) -> dict[str, Any]:
        """Of one query's pairs."""
        placement, shape = self._job.placement, self.cost.shape
        prompt = pairs[0].prompt
        tail = prompt.tail.after(prompt.lead)
        lengths = torch.tensor(list(map(pair_length, pairs)))
        longest = int(lengths.max())
        size = shape.layers, 2, len(pairs), shape.kv_heads, longest, shape.head_dim
        states = torch.empty(size, dtype=placement.dtype, device=placement.device)
        for own, pair in zip(states.unbind(2), pairs, strict=True):
            padding = longest - pair_length(pair)
            own[..., :padding, :] = 0
            own[..., padding : -len(tail), :] = self.prefix(pair)
        causal = torch.ones(len(tail), longest, dtype=torch.bool).tril(longest - len(tail))
        filled = torch.arange(longest) >= longest - lengths[:, None]
        starts = torch.tensor([prompt.head.span + pair.window.span for pair in pairs])
        inputs = {
            "input_ids": torch.tensor(tail.ids).repeat(len(pairs), 1),
            "position_ids": starts[:, None] + torch.tensor(tail.positions[0]),
            "attention_mask": causal & filled[:, None, None],
        }
        inputs = {name: placement.upload(tensor) for name, tensor in inputs.items()}
        return {**inputs, self._cache_argument: _CacheWithRoom(states), "use_cache": True}

    def forward(self, batches: Sequence[dict[str, Any]]) -> list[Tensor]:
        decoder = self._whole.decoder
        return [self._whole.logits(decoder(**inputs).last_hidden_state[:, -1]) for inputs in batches]

    def _build(self, pair: Pair) -> Tensor:
        from transformers import DynamicCache

        lead = text_segment(pair.prompt.tail.ids[: pair.prompt.lead])
        inputs, _ = self._whole.collate([pair._replace(prompt=replace(pair.prompt, tail=lead))])
        cache = DynamicCache()
        self._whole.decoder(**inputs | {self._cache_argument: cache, "use_cache": True})
        return torch.stack([torch.cat([layer.keys, layer.values]) for layer in cache.layers])


def _key(pair: Pair) -> tuple[str, int]:
    return pair.window.key, pair.prompt.lead
