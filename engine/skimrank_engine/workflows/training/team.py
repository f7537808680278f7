"""The processes that `accelerate launch` started, or this one alone."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import gather_object, reduce
from torch import Tensor

T = TypeVar("T")

# Processes wait for each other while documents are encoded and the teacher runs.
_PATIENCE = timedelta(days=1)


class Team:
    def __init__(self, device: str | None) -> None:
        cpu = device == "cpu" or not torch.cuda.is_available()
        self._state = state = PartialState(cpu=cpu, timeout=_PATIENCE)
        self.size: int = state.num_processes
        self.leads: bool = state.is_main_process
        self.device = device if cpu or self.size == 1 else str(state.device)

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self._state.process_index :: self.size]

    def merged(self, own: Mapping[str, T]) -> dict[str, T]:
        return dict(gather_object(list(own.items())))

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """In place, and in one exchange."""
        if self.size > 1:
            total = reduce(torch.cat([tensor.flatten() for tensor in tensors]), "sum")
            for tensor, part in zip(tensors, total.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor))

    def wait(self) -> None:
        self._state.wait_for_everyone()
