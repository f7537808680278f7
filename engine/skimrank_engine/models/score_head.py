"""From the decoder's last state to the model's own logit: rows of the vocabulary, or a `score` head."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import SkimrankError
from .checkpoint import OUTPUT_HEAD, Checkpoint
from .description import Description

_TENSORS = {
    "linear": ["score.weight"],
    "two-layer": ["score.0.weight", "score.0.bias", "score.2.weight", "score.2.bias"],
}
_LINEAR_BIAS = "score.bias"


class ScoreHead(NamedTuple):
    """In float32."""

    norm: Tensor  # [hidden]: the weight of the decoder's last norm
    inner: tuple[Tensor, ...]  # a layer's weight and bias, which ReLU follows; or nothing
    row: Tensor  # [hidden]
    offset: float

    @property
    def is_dot_product(self) -> bool:
        return not self.inner and not self.offset

    @property
    def weights(self) -> Tensor:
        """[2, hidden], as the readout kernel takes them. For two layers they only stand in: ReLU counts as a half."""
        row = self.row @ self.inner[0] / 2 if self.inner else self.row
        return torch.stack([row * self.norm, torch.zeros_like(row)])

    def to(self, device: torch.device) -> "ScoreHead":
        inner = tuple(tensor.to(device) for tensor in self.inner)
        return ScoreHead(self.norm.to(device), inner, self.row.to(device), self.offset)

    def logits(self, states: Tensor) -> Tensor:
        """Of states [pairs, hidden] that have been through the last norm."""
        states = states.float()
        if self.inner:
            states = F.linear(states, *self.inner).relu()
        return states @ self.row + self.offset

    def read_out(self, x: Tensor, delta: Tensor, spans: Tensor, eps: float) -> Tensor:
        """As the readout kernel, of each span's last row. A graph's empty spans give values that nothing reads."""
        rows = (spans.sum(1) - 1).clamp(min=0)
        last = x.index_select(0, rows).float() + delta.index_select(0, rows).float()
        return self.logits(F.rms_norm(last, self.norm.shape, self.norm, eps))


def head_names(description: Description) -> tuple[list[str], list[str]]:
    """The tensors that must be there, and those that may."""
    if description.head == "vocabulary":
        return ([] if description.tied else [OUTPUT_HEAD]), [OUTPUT_HEAD]
    return _TENSORS[description.head], [OUTPUT_HEAD, _LINEAR_BIAS]


def read_head(description: Description, checkpoint: Checkpoint, answers: Sequence[int], scale: float) -> ScoreHead:
    def read(name: str) -> Tensor:
        return checkpoint[name].float().cpu()

    norm = read(f"{description.decoder_prefix}.norm.weight")
    if description.head == "vocabulary":
        vocabulary = checkpoint[OUTPUT_HEAD if OUTPUT_HEAD in checkpoint.shapes else description.embeddings]
        return ScoreHead(norm, (), scale * _margin(vocabulary[list(answers)].float().cpu()), 0.0)
    if description.head == "two-layer":
        weight, bias, rows, offsets = map(read, _TENSORS["two-layer"])
        return ScoreHead(norm, (weight, bias), rows[0], float(offsets[0]) + description.offset)
    # A classifier's second label is the relevant one.
    offset = float(_margin(read(_LINEAR_BIAS).flip(0))) if _LINEAR_BIAS in checkpoint.shapes else 0.0
    return ScoreHead(norm, (), _margin(read("score.weight").flip(0)), offset)


def check_head(description: Description, checkpoint: Checkpoint, answers: Sequence[int]) -> None:
    name = checkpoint.files.name
    if description.head == "linear" and (labels := checkpoint.shapes["score.weight"][0]) > 2:
        raise SkimrankError(f"{name}: its head gives {labels} scores a pair, where a reranker's gives one or two")
    if unknown := [id_ for id_ in answers if not 0 <= id_ < checkpoint.shapes[description.embeddings][0]]:
        raise SkimrankError(f"{name}: its vocabulary has no answer token {unknown[0]}")


def _margin(rows: Tensor) -> Tensor:
    return rows[0] - rows[1] if len(rows) > 1 else rows[0]
