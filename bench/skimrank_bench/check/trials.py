"""Arguments for each kernel, at a model's own dimensions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from skimrank_engine.base.devices import Placement
from skimrank_engine.models.shape import DecoderShape
from skimrank_engine.runtime.tags import TAG_BYTES
from skimrank_kernels.decode import Codebook
from skimrank_kernels.int8_product import tile_for
from skimrank_kernels.round_rows import FP8, Rounding, ScaledRows, Step, rounded
from skimrank_kernels.scatter import Loads, load_table
from skimrank_kernels.sequences import LONG, Prefix, Sequences, Tiling, choose_tiling, tile_table

# Each trial's name and arguments.
Trials: TypeAlias = Iterator[tuple[str, tuple[Any, ...]]]

_EPS = 1e-6
_LAYER = 1  # of a prefix's two
_CACHE_BLOCK = 16


@dataclass(frozen=True)
class Arguments:
    """A method for each kernel, under the kernel's name."""

    placement: Placement
    shape: DecoderShape
    tower_heads: int
    tower_head_dim: int
    tokens: int
    fp8_too: bool

    def add_norm(self) -> Trials:
        hidden = self.shape.hidden
        for name, delta in (("alone", None), ("with a delta", self._rows(hidden))):
            yield name, (self._rows(hidden), delta, self._random(hidden), _EPS)

    def attention(self) -> Trials:
        shape = self.shape
        lengths = [1, self.tokens, self.tokens // 3]
        qkv = self._random(sum(lengths), shape.heads + 2 * shape.kv_heads, shape.head_dim)
        shared = self._random(80, 2 * shape.kv_heads, shape.head_dim)
        group = shape.heads // shape.kv_heads
        tower = self._random(sum(lengths), 3 * self.tower_heads, self.tower_head_dim)
        usual = choose_tiling(np.ones((1, 4), np.int64), self.placement.device, self.placement.dtype, stored=False)
        for tiling in [usual] if self.placement.dtype == torch.float32 else [usual, LONG]:
            sequences = self._sequences(lengths, None, tiling, group)
            yield f"shared keys, {tiling.rows} rows", (qkv, sequences, shape.kv_heads, shared)
            sequences = self._sequences(lengths, None, tiling, 1)
            yield f"the tower's, {tiling.rows} rows", (tower, sequences, self.tower_heads, None, 0, False)
        sequences = self._sequences(lengths, [self._prefix(self.tokens + 64), None, self._prefix(3)], usual, group)
        yield "stored prefixes", (qkv, sequences, shape.kv_heads, shared, _LAYER)
        whole = [self._full_prefix(self.tokens + 64), None, self._full_prefix(3)]
        sequences = replace(self._sequences(lengths, whole, usual, group), quantised=False)
        yield "unquantised prefixes", (qkv, sequences, shape.kv_heads, shared, _LAYER)

    def decode(self) -> Trials:
        shape, device = self.shape, self.placement.device
        means = self._random(3, 2, 2, shape.kv_heads, shape.head_dim)
        kinds = torch.randint(len(means), (self.tokens,), device=device)
        for components in (128, 70):
            basis = torch.randint(-127, 128, (means[0].numel(), components), dtype=torch.int8, device=device)
            book = Codebook(ScaledRows(basis, torch.rand(len(basis), 1, device=device) / 2000), means)
            stored = torch.randint(256, (self.tokens, components // 2 + TAG_BYTES), dtype=torch.uint8, device=device)
            yield f"{components} components", (book, stored[:, :-TAG_BYTES], kinds, self._turns(shape.head_dim))

    def fp8_product(self) -> Trials:
        return self._products(FP8)

    def gated_product(self) -> Trials:
        weight = self._weight(2 * self.shape.mlp, self.shape.hidden)
        for tokens in (1, 4 * self.tokens):
            x = self._random(tokens, self.shape.hidden)
            yield f"{tokens} rows", (x, weight, self.placement.dtype)
            if self.fp8_too:
                yield f"{tokens} rows of FP8", (rounded(x, FP8), rounded(weight, FP8), self.placement.dtype)

    def int8_product(self) -> Trials:
        dtype = self.placement.dtype
        tile = tile_for(self.placement.device)
        for name, operands in self._products(torch.int8):
            yield name, (*operands, dtype, False, tile)
        x = rounded(self._rows(self.shape.hidden), torch.int8)
        weight = rounded(self._weight(2 * self.shape.mlp, self.shape.hidden), torch.int8)
        yield "with SwiGLU", (x, weight, None, dtype, True, tile)

    def quantize(self) -> Trials:
        shape = self.shape
        kv = self._random(self.tokens, shape.heads + 2 * shape.kv_heads, shape.head_dim)[:, shape.heads :]
        kv[0] = 0
        rows = torch.arange(0, self.tokens, 2, device=self.placement.device)
        prefix = self._prefix(len(rows))
        assert prefix.scales is not None
        yield "every other row", (kv, rows, prefix.values[0], prefix.scales[0])

    def readout(self) -> Trials:
        hidden = self.shape.hidden
        spans = self._upload(np.array([[0, 1], [1, self.tokens - 3], [0, 0], [self.tokens - 2, 2]]))
        yield "last and mean", (self._rows(hidden), self._rows(hidden), spans, self._random(2, hidden).float(), _EPS)

    def rescale(self) -> Trials:
        yield "with a bias", (self._unscaled(self.shape.hidden), self._random(self.shape.hidden).float())

    def round_rows(self) -> Trials:
        hidden = self.shape.hidden
        mlp = self.shape.mlp
        tower = self.tower_heads * self.tower_head_dim

        def rounding(dtype: torch.dtype, step: Step, width: int) -> Rounding:
            bias = self._random(width).float() if step == Step.GELU else None
            return Rounding(dtype, step, self._random(width).float(), _EPS, bias)

        for name, dtype in ({"int8": torch.int8} | ({"FP8": FP8} if self.fp8_too else {})).items():
            yield f"to {name}", (self._rows(mlp), rounding(dtype, Step.NONE, mlp))
            yield (
                f"RMS norm, to {name}",
                (self._rows(hidden), rounding(dtype, Step.RMS_NORM, hidden), self._rows(hidden)),
            )
        yield "layer norm", (self._rows(tower), rounding(torch.int8, Step.LAYER_NORM, tower), self._rows(tower))
        yield "GELU", (self._rows(4 * tower), rounding(torch.int8, Step.GELU, 4 * tower))
        if not self.placement.on_gpu:
            yield "SwiGLU", (self._unscaled(2 * mlp), rounding(torch.uint8, Step.SWIGLU, mlp))

    def rotary(self) -> Trials:
        shape = self.shape
        for name, heads, kv_heads, dim, norms in (
            ("with norms", shape.heads, shape.kv_heads, shape.head_dim, self._random(2, shape.head_dim)),
            ("the tower's", self.tower_heads, self.tower_heads, self.tower_head_dim, None),
        ):
            yield name, (self._random(self.tokens, heads + 2 * kv_heads, dim), self._turns(dim), kv_heads, norms, _EPS)

    def scatter(self) -> Trials:
        prefixes = [self._prefix(self.tokens), self._prefix(9)]
        blocks = self.tokens // _CACHE_BLOCK + 2
        free = torch.randperm(blocks * _CACHE_BLOCK).numpy()
        slots = [free[: self.tokens], free[-2:]]
        loads = Loads(prefixes, slots, self._upload(load_table(prefixes, slots)))
        cache = self._random(blocks, _CACHE_BLOCK, self.shape.kv_heads, 2 * self.shape.head_dim).transpose(1, 2)
        yield "by token", (cache, loads, _LAYER)
        yield "by head", (cache.contiguous(), loads, _LAYER)

    def swiglu(self) -> Trials:
        yield "the MLP's", (self._rows(2 * self.shape.mlp),)

    def _products(self, dtype: torch.dtype) -> Trials:
        shape = self.shape
        qkv = (shape.heads + 2 * shape.kv_heads) * shape.head_dim
        for name, outputs, inputs, bias in (
            ("with a bias", qkv, shape.hidden, self._random(qkv).float()),
            ("the MLP's last", shape.hidden, shape.mlp, None),
        ):
            yield name, (rounded(self._rows(inputs), dtype), rounded(self._weight(outputs, inputs), dtype), bias)

    def _turns(self, head_dim: int) -> Tensor:
        angles = self._rows(head_dim // 2).float()
        return torch.cat([angles.cos(), angles.sin()], dim=1)

    def _unscaled(self, width: int) -> ScaledRows:
        """What a CPU's int8 product gives."""
        return ScaledRows(self._rows(width), self._rows(1).float().abs())

    def _random(self, *size: int) -> Tensor:
        return torch.randn(size, device=self.placement.device).to(self.placement.dtype)

    def _rows(self, width: int) -> Tensor:
        return self._random(self.tokens, width)

    def _weight(self, outputs: int, inputs: int) -> Tensor:
        return self._random(outputs, inputs).mul_(inputs**-0.5)

    def _upload(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.placement.device)

    def _prefix(self, tokens: int) -> Prefix:
        size = 2, 2 * self.shape.kv_heads, tokens
        values = torch.randint(-127, 128, (*size, self.shape.head_dim), dtype=torch.int8, device=self.placement.device)
        return Prefix(values, torch.rand(size, device=self.placement.device) / 50)

    def _full_prefix(self, tokens: int) -> Prefix:
        return Prefix(self._random(2, 2 * self.shape.kv_heads, tokens, self.shape.head_dim))

    def _sequences(
        self, lengths: Sequence[int], prefixes: Sequence[Prefix | None] | None, tiling: Tiling, group: int
    ) -> Sequences:
        spans = np.column_stack([np.cumsum(lengths) - lengths, lengths, [(0, 0), (0, 9), (9, 71)]])
        return Sequences(spans, prefixes, tiling, self._upload(tile_table(spans, prefixes, tiling.rows // group)))
