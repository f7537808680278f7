"""transformers' decoder with LoRA, fed what the engine would feed its own."""

import json
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from ...errors import blame
from ...models.profile import ADAPTER_RECORD
from ...models.prompts import Prompt
from ...pairs.corpus import Owners, owners_of
from ...pairs.windows import Window
from ...runtime.interface import Pair
from ...runtime.packing import pack
from ...scoring.pipeline import Pipeline
from .lists import Example
from .recipe import Recipe

# Pairs are padded to the longest, so they run apart where one is this many times as long as the next.
_LENGTH_STEP = 1.3


class Student:
    def __init__(self, pipeline: Pipeline, recipe: Recipe) -> None:
        self._pipeline = pipeline
        self._route = pipeline.router.whole(recipe.instruction)
        model = pipeline.model
        placement = model.placement
        prefix = model.description.decoder_prefix
        kind = AutoModelForImageTextToText if model.description.vision else AutoModelForCausalLM
        whole = kind.from_pretrained(model.profile.files.folder, dtype=placement.dtype, trust_remote_code=False)
        whole.name_or_path = whole.config.name_or_path = model.profile.files.name  # what the adapter calls its base
        self._head = model.score_head.to(placement.device)

        torch.manual_seed(recipe.seed)
        targets = rf"{re.escape(prefix)}\.layers\.\d+\.(self_attn|mlp)\.\w+_proj"
        self._adapted = get_peft_model(
            whole, LoraConfig(r=recipe.rank, lora_alpha=recipe.alpha, target_modules=targets)
        )
        self._decoder = _keep_only(whole, prefix).to(placement.device).train()
        for module in self._decoder.modules():
            if isinstance(module, LoraLayer):  # its cast to the factors' float32 would only be undone by autocast
                module.cast_input_dtype_enabled = False
        if recipe.gradient_checkpointing:
            self._decoder.gradient_checkpointing_enable({"use_reentrant": False})
        self.weights: list[Tensor] = [weight for weight in self._decoder.parameters() if weight.requires_grad]

    @torch.no_grad()
    def scores(self, example: Example) -> list[float]:
        """As the engine gives them: a document scores as its best window."""
        prompt, documents, owners = self._windows(example)
        margins = self._margins(prompt, [window for windows in documents for window in windows], owners)
        return torch.stack([own.max() for own in margins.split(list(map(len, documents)))]).tolist()

    def logits(self, examples: Sequence[Example]) -> Sequence[Tensor]:
        """With gradients. Only a document's best window has one, so the others run without and take no memory."""
        pairs: list[Pair] = []
        for example in examples:
            prompt, documents, owners = self._windows(example)
            best = [self._best(prompt, windows, owners) for windows in documents]
            pairs += [pair for batch in self._batches(prompt, best, owners) for pair in batch]
        return torch.split(self._run(pairs), [len(example.documents) for example in examples])

    def save(self, folder: Path) -> None:
        with blame(folder, OSError):
            self._adapted.save_pretrained(str(folder), save_embedding_layers=False)
            (folder / ADAPTER_RECORD).write_text(
                json.dumps(self._pipeline.model.profile.recorded_settings, indent=2) + "\n"
            )
            # safetensors makes its file private, and a server often runs as another user.
            shutil.copymode(folder / ADAPTER_RECORD, folder / "adapter_model.safetensors")

    def _windows(self, example: Example) -> tuple[Prompt, list[list[Window]], Owners]:
        prompt = self._route.prompt(example.query)
        candidates = self._pipeline.corpus.stored(example.documents)
        return prompt, self._route.windows(prompt, candidates), owners_of(candidates)

    @torch.no_grad()
    def _best(self, prompt: Prompt, windows: Sequence[Window], owners: Owners) -> Window:
        return windows[int(self._margins(prompt, windows, owners).argmax()) if len(windows) > 1 else 0]

    def _batches(self, prompt: Prompt, windows: Sequence[Window], owners: Owners) -> Iterator[list[Pair]]:
        return (work.pairs for work in self._route.work(prompt, windows, owners, self._pipeline.batch_tokens))

    def _margins(self, prompt: Prompt, windows: Sequence[Window], owners: Owners) -> Tensor:
        return torch.cat([self._run(pairs) for pairs in self._batches(prompt, windows, owners)])

    def _run(self, pairs: Sequence[Pair]) -> Tensor:
        lengths = np.array([len(pair.prompt.head) + len(pair.window.ids) + len(pair.prompt.tail) for pair in pairs])
        order = np.argsort(lengths, kind="stable")
        rising = lengths[order]
        jumps = np.flatnonzero(rising[1:] > _LENGTH_STEP * rising[:-1]) + 1
        groups = np.split(order, jumps)
        margins = torch.cat([self._forward([pairs[index] for index in group]) for group in groups])
        return margins[np.argsort(order).tolist()]

    def _forward(self, pairs: Sequence[Pair]) -> Tensor:
        model = self._pipeline.model
        placement = model.placement
        batch = pack(model, self._pipeline.tiers, pairs, depth=0).batch
        # Unpacked to [pairs, longest]: the shared head, the pair's own rows, then its last row repeated. Attention is
        # causal, so that padding needs no mask.
        start, length, head_start, head_length = batch.sequences.spans[-len(pairs) :].T[..., None]
        last = head_length + length - 1
        along = np.minimum(np.arange(last.max() + 1), last)
        rows = placement.upload(
            torch.from_numpy(along + np.where(along < head_length, head_start, start - head_length))
        )

        embeddings = self._decoder.get_input_embeddings()(batch.ids).detach().to(placement.residual_dtype)
        inputs: dict[str, Any] = {}
        if batch.features is not None:
            embeddings[batch.visual_rows] = batch.features[0].to(embeddings.dtype)
            if len(batch.features) > 1:
                inputs["visual_pos_masks"] = batch.ids[rows] == model.prompter.image_token
                inputs["deepstack_visual_embeds"] = list(batch.features[1:])
        if model.description.grid_positions:  # otherwise they count from 0, as transformers' do
            inputs["position_ids"] = batch.positions[:, rows]
        with torch.autocast(placement.device.type, torch.bfloat16, enabled=placement.dtype == torch.bfloat16):
            states: Tensor = self._decoder(inputs_embeds=embeddings[rows], use_cache=False, **inputs).last_hidden_state
        return self._head.logits(states[list(range(len(pairs))), last.ravel().tolist()])


def _keep_only(model: Any, path: str) -> Any:
    """Drops the vision tower and the vocabulary head. The module keeps the name that the adapter is saved under."""
    for name in path.split("."):
        for other in [other for other, _ in model.named_children() if other != name]:
            delattr(model, other)
        model = getattr(model, name)
    return model
