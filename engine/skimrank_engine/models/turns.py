import torch
from torch import Tensor

from .rotary import Rotary


class Turner:
    def __init__(self, rotary: Rotary, device: torch.device) -> None:
        self._frequencies = torch.tensor(rotary.frequencies, dtype=torch.float32, device=device)
        self._axes = torch.tensor(rotary.axes, device=device)

    def __call__(self, positions: Tensor) -> Tensor:
        """The rotary cosines and sines of positions [3, tokens]."""
        angles = positions.T.index_select(1, self._axes) * self._frequencies
        return torch.cat([angles.cos(), angles.sin()], dim=1)
