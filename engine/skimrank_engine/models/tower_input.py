from collections.abc import Sequence

import torch
from torch import Tensor

from ..base.devices import Placement
from .description import Patching
from .patches import Pixels, joined


def normalised(sheets: Sequence[Pixels], spec: Patching, placement: Placement) -> Tensor:
    """[visual tokens, merge * merge, patch * patch * 3], the sheets end to end. They cross the bus as bytes."""
    patches = placement.upload(torch.from_numpy(joined(sheets)))
    mean, std = placement.upload(255 * torch.tensor([spec.mean, spec.std], dtype=torch.float32))
    return torch.div(patches - mean, std).to(placement.dtype).flatten(2)
