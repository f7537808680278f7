"""A sentence-transformers cross encoder, timed as that library runs it. Its wall clock includes tokenising."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from skimrank_engine.errors import SkimrankError

from ..cross_encoders import CrossEncoder, Pair
from ..flops import Cost
from ..text_models import USUAL_TOKENS
from .job import BareJob, Job
from .padded import Runner
from .rows import Row
from .text_peers import made_up_lengths
from .timing import Stopwatch, peak_memory


class _Item(NamedTuple):
    pair: Pair
    tokens: int


def time_cross_encoder(job: BareJob, row: Row) -> None:
    workload = job.workload
    row.weights = "real"
    with peak_memory(job.placement) as peak:
        model = CrossEncoder(row.system, job.placement, workload.settings, workload.instruction)
        contents = model.contents(shown := workload.shown)
        requests = [[(query, contents[id_]) for id_ in ids] for query, ids in (workload.warm_up, *workload.timed)]
        peer = _Peer(model)
        if isinstance(job, Job) and workload.kind in ("passages", "long"):
            lengths = zip(requests, made_up_lengths(job, USUAL_TOKENS), strict=True)
            requests = [list(map(peer.resized, pairs, own)) for pairs, own in lengths]
        warm_up, *timed = (list(map(peer.item, pairs)) for pairs in requests)
        runner = Runner(job, peer)
        runner.measure(row, warm_up, timed)
        row.peak_bytes = peak()
    items = [item for own in timed for item in own]
    has_pictures = not all(isinstance(item.pair[1], str) for item in items)
    if has_pictures or not peer.cost:
        _count_flops(row, runner, timed, Stopwatch(job.placement))
    row.stored_bytes = fmean(shown[id_].size(contents[id_]) for _, ids in workload.timed for id_ in ids)
    row.set_cut(fmean(item.tokens >= model.most_tokens for item in items), model.most_tokens)
    if has_pictures:
        row.note = row.note or "its vision tower runs for every pair"


def _count_flops(row: Row, runner: Runner[_Item], timed: Sequence[Sequence[_Item]], watch: Stopwatch) -> None:
    """By torch's counter, for an architecture that `Cost` does not know. The counter lacks a CPU's attention."""
    attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    known = {attention: lambda queries, keys, values, *_, **__: sdpa_flop_count(queries, keys, values)}
    with FlopCounterMode(display=False, custom_mapping=known) as counter:
        for items in timed:
            runner.score(items, row.batch_size or 1, watch)
    pairs = sum(map(len, timed))
    row.set_forward(pairs / (row.forward_pps or 1), counter.get_total_flops(), pairs)


class _Peer:
    def __init__(self, model: CrossEncoder) -> None:
        self._model = model
        self.cost: Cost | None = None
        with suppress(SkimrankError):
            self.cost = Cost(model.config)

    def item(self, pair: Pair) -> _Item:
        return _Item(pair, self._model.batch([pair])["input_ids"].shape[-1])

    def resized(self, pair: Pair, tokens: int) -> Pair:
        """Made-up words would cost a real tokenizer too many tokens, so the pair gets the length of real text."""
        query, text = pair
        tokenizer = self._model.tokenizer
        ids = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
        room = max(tokens - self.item((query, "")).tokens, 1)
        return query, tokenizer.decode((ids * (room // len(ids) + 1))[:room])

    def length(self, item: _Item) -> int:
        return item.tokens

    def collate(self, items: Sequence[_Item]) -> dict[str, Any]:
        return self._model.batch([item.pair for item in items])

    def forward(self, batches: Sequence[dict[str, Any]]) -> list[Tensor]:
        return list(map(self._model.logits, batches))
