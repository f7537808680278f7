"""A model's weights, read a tensor at a time with the adapter merged in."""

import re
from collections.abc import Callable, Iterable
from functools import partial

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..errors import SkimrankError, blame
from .adapter import Adapter
from .description import Description
from .hub import Files

OUTPUT_HEAD = "lm_head.weight"
_WHOLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"


class Checkpoint:
    def __init__(
        self, files: Files, adapter_files: Files | None, description: Description, device: torch.device
    ) -> None:
        self.files = files
        self._description = description
        self._device = device
        self._readers: dict[str, Callable[[], Tensor]] = {}
        self.shapes: dict[str, list[int]] = {}
        for path in files.fetch(_shards(files)):
            with blame(path, OSError, SafetensorError):
                shard = safe_open(path, "pt")
            for name in shard.keys():  # noqa: SIM118 - it is not a dict
                self._readers[self._rename(name)] = partial(shard.get_tensor, name)
                self.shapes[self._rename(name)] = shard.get_slice(name).get_shape()
        self.adapter = Adapter(adapter_files, self.locate) if adapter_files else None
        if self.adapter:
            self._take_in(self.adapter)

    def locate(self, name: str) -> str:
        """An adapter may have been trained on the whole model, on its inner one, or on its decoder alone."""
        names = [self._rename(outer + name) for outer in ("", "model.", f"{self._description.decoder_prefix}.")]
        return next((own for own in names if own in self.shapes), names[0])

    def __getitem__(self, name: str) -> Tensor:
        weight = self._readers[name]()
        if self.adapter and name in self.adapter.factors:
            return self.adapter.merged(name, weight.to(self._device))
        return weight

    def joined(self, names: Iterable[str]) -> Tensor:
        return torch.cat([self[name].to(self._device) for name in names])

    def require(self, expected: Iterable[str], ignorable: Iterable[str] = ()) -> None:
        """A tensor that goes unread would be a part of the model silently left out, so that is refused too."""
        expected = set(expected)
        if missing := sorted(expected - self.shapes.keys()):
            raise SkimrankError(f"{self.files.name}: the checkpoint lacks {missing[0]} ({len(missing)} missing in all)")
        if unknown := sorted(self.shapes.keys() - expected - set(ignorable)):
            raise SkimrankError(f"{self.files.name}: unsupported tensor {unknown[0]} ({len(unknown)} in all)")

    def fingerprint(self, names: Iterable[str]) -> str:
        """Of the values, so that it survives a copy or a new sharding and notices an edit in place."""
        state = xxhash.xxh3_128()
        for name in sorted(names):
            state.update(name.encode())
            state.update(_raw(self._readers[name]()))
            if self.adapter and (pair := self.adapter.factors.get(name)):
                state.update(repr(self.adapter.scale(name)).encode())
                state.update(_raw(pair["A"]))
                state.update(_raw(pair["B"]))
        return state.hexdigest()

    def _rename(self, name: str) -> str:
        for pattern, replacement in self._description.renames:
            name = re.sub(pattern, replacement, name)
        return name

    def _take_in(self, adapter: Adapter) -> None:
        embeddings = self._description.embeddings
        changed = adapter.factors.keys() | adapter.replacements.keys()
        is_tied = self._description.tied and embeddings in self.shapes and OUTPUT_HEAD not in self.shapes
        if is_tied and changed & {OUTPUT_HEAD, embeddings}:  # peft changes each apart from the other
            self._readers[OUTPUT_HEAD] = self._readers[embeddings]
            self.shapes[OUTPUT_HEAD] = self.shapes[embeddings]
        for name, tensor in adapter.replacements.items():
            self._readers[name] = tensor.detach
            if name.startswith("score."):  # a classifier's adapter brings the head that its base lacks
                self.shapes.setdefault(name, list(tensor.shape))
        adapter.check_fits(self.shapes)


def has_weights(files: Files) -> bool:
    return files.at_hand(_INDEX) or files.has(_WHOLE) or files.has(_INDEX)


def _shards(files: Files) -> list[str]:
    """The hub is asked only if neither form is at hand."""
    sharded = files.at_hand(_INDEX) if files.at_hand(_WHOLE) else files.has(_INDEX)
    return sorted(set(files.read_json(_INDEX)["weight_map"].values())) if sharded else [_WHOLE]


def _raw(tensor: Tensor) -> memoryview:
    return tensor.flatten().view(torch.uint8).numpy().data
