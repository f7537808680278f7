"""The paper's set-up: transformers' decoder on visual tokens that are already on the device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skimrank_engine.runtime.interface import Pair

from ..plain_models import last_state_logits, load_plain
from .job import Job, pair_length, stored_bytes
from .padded import Runner
from .rows import Row
from .timing import peak_memory


def time_transformers(job: Job, row: Row) -> None:
    with peak_memory(job.placement) as peak:
        peer = CachedTransformers(job, compiled=row.system.endswith("compile"))
        job.judge(row, Runner(job, peer).measure(row, job.warm_up, job.timed))
        row.peak_bytes = peak()
    set_visual_cache(job, row)


def set_visual_cache(job: Job, row: Row) -> None:
    row.cache = "visual tokens"
    row.stored_bytes = sum(map(stored_bytes, job.timed)) / job.workload.pairs


def load_whole_model(job: Job, dtype: torch.dtype | None = None) -> Any:
    """On the host, with the adapter merged."""
    model = load_plain(job.profile.files.folder, dtype or job.placement.dtype)
    if job.profile.adapter_files:
        from peft import PeftModel

        model = PeftModel.from_pretrained(model, job.profile.adapter_files.folder).merge_and_unload()
    return model.eval()


class CachedTransformers:
    """Padding is on the right, where a causal model needs no mask, so attention takes its flash kernel."""

    length = staticmethod(pair_length)

    def __init__(self, job: Job, compiled: bool = False, dtype: torch.dtype | None = None) -> None:
        self._job, self.cost, device = job, job.cost, job.placement.device
        model = load_whole_model(job, dtype)
        # Of the last norm's output, [pairs, hidden].
        self.logits = last_state_logits(job.profile, job.prompter, device)
        self.decoder = model.get_decoder().to(device)
        for layer in self.decoder.layers if compiled else ():
            layer.compile(dynamic=True)
        entries = {entry.key: entry for pairs in job.timed for pair in pairs for entry in pair.features}
        self._features = {key: entry.values.to(device, dtype) for key, entry in entries.items()}

    def collate(self, pairs: Sequence[Pair]) -> tuple[dict[str, Any], Tensor]:
        job, lengths = self._job, np.array([pair_length(pair) for pair in pairs])
        ids, positions = (
            np.zeros((len(pairs), max(lengths)), np.int64),
            np.zeros((3, len(pairs), max(lengths)), np.int64),
        )
        features = []
        for number, (prompt, window, entries, _) in enumerate(pairs):
            head, tail = np.arange(len(prompt.head)), len(prompt.head) + window.span + np.arange(len(prompt.tail))
            ids[number, : lengths[number]] = np.concatenate([prompt.head.ids, window.ids, prompt.tail.ids])
            positions[:, number, : lengths[number]] = np.concatenate(
                [np.tile(head, (3, 1)), window.positions + len(head), np.tile(tail, (3, 1))], axis=1
            )
            if entries:  # a cut document leaves out its last visual tokens
                whole = torch.cat([self._features[entry.key] for entry in entries], dim=1)
                features.append(whole[:, : window.cells.shape[1]])
        tokens, places, last = (
            job.placement.upload(torch.from_numpy(array))
            for array in (ids, positions, lengths - 1 + np.arange(len(pairs)) * max(lengths))
        )
        inputs = {"inputs_embeds": self.decoder.get_input_embeddings()(tokens), "use_cache": False}
        if job.profile.description.grid_positions:
            inputs["position_ids"] = places
        if features:
            visual, (embedded, *deepstack) = tokens == job.prompter.image_token, torch.cat(features, dim=1)
            inputs["inputs_embeds"].masked_scatter_(visual[..., None], embedded)
            if deepstack:
                inputs |= {"visual_pos_masks": visual, "deepstack_visual_embeds": deepstack}
        return inputs, last

    def forward(self, batches: Sequence[tuple[dict[str, Any], Tensor]]) -> list[Tensor]:
        return [
            self.logits(self.decoder(**inputs).last_hidden_state.flatten(0, 1).index_select(0, last))
            for inputs, last in batches
        ]
