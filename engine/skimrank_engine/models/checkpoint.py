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
from .hub import Files

_WHOLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"


class Checkpoint:
    def __init__(
        self, files: Files, adapter_files: Files | None, renames: Iterable[tuple[str, str]], device: torch.device
    ) -> None:
        def rename(name: str) -> str:
            for pattern, replacement in renames:
                name = re.sub(pattern, replacement, name)
            return name

        self.files = files
        self._device = device
        self.adapter = adapter = Adapter(adapter_files, rename) if adapter_files else None
        self._readers: dict[str, Callable[[], Tensor]] = {}
        self.shapes: dict[str, list[int]] = {}
        for path in files.fetch(_shards(files)):
            with blame(path, OSError, SafetensorError):
                shard = safe_open(path, "pt")
            for name in shard.keys():  # noqa: SIM118 - it is not a dict
                self._readers[rename(name)] = partial(shard.get_tensor, name)
                self.shapes[rename(name)] = shard.get_slice(name).get_shape()
        if adapter:
            adapter.check_fits(self.shapes)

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


def _shards(files: Files) -> list[str]:
    """The hub is asked only if neither form is at hand."""
    sharded = files.at_hand(_INDEX) if files.at_hand(_WHOLE) else files.has(_INDEX)
    return sorted(set(files.read_json(_INDEX)["weight_map"].values())) if sharded else [_WHOLE]


def _raw(tensor: Tensor) -> memoryview:
    return tensor.flatten().view(torch.uint8).numpy().data
