"""One packed vision transformer for every family. Patches are ordered so that those of a visual token are adjacent."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from skimrank_kernels import ops_for
from skimrank_kernels.linear import Projection, linear
from skimrank_kernels.products import Branch, Norm, PlainProducts, Products, Weights
from skimrank_kernels.sequences import Sequences, choose_tiling, tile_table

from ..base.devices import Placement
from ..base.numerics import PRODUCTS, Numerics
from .checkpoint import Checkpoint
from .description import Merger, VisionSpec
from .patches import Pixels, tile_grids
from .rotary import frequencies
from .tower_input import normalised


def tensor_names(spec: VisionSpec) -> Iterator[str]:
    names = spec.names
    modules = [names.patches, *(merger.norm for merger in spec.mergers)]
    in_block = (*names.norms, *names.qkv, names.out, *names.mlp)
    modules += [f"{names.blocks}.{block}.{name}" for block in range(spec.depth) for name in in_block]
    modules += [name for merger in spec.mergers if merger.bias for name in merger.linears]
    yield from (f"{module}.{kind}" for module in modules for kind in ("weight", "bias"))
    yield from (f"{name}.weight" for merger in spec.mergers if not merger.bias for name in merger.linears)
    yield f"{names.positions}.weight"


class _Block(NamedTuple):
    qkv: Branch
    out: Projection
    mlp: Branch


class Tower:
    def __init__(self, spec: VisionSpec, checkpoint: Checkpoint, placement: Placement, numerics: Numerics) -> None:
        self._spec, self._checkpoint, self._placement = spec, checkpoint, placement
        self._ops, names, device = ops_for(placement.device, placement.dtype), spec.names, placement.device
        weight = checkpoint[f"{names.patches}.weight"].float()
        # Qwen repeats a still image along time, which is the same as summing the kernel along it.
        weight = (weight.sum(2) if weight.ndim == 5 else weight).permute(0, 2, 3, 1).flatten(1)
        self._embed = linear(placement.put(weight), placement.put(checkpoint[f"{names.patches}.bias"]))
        table = checkpoint[f"{names.positions}.weight"].to(device, torch.float32)
        self._position_table = table.T.unflatten(1, (-1, int(len(table) ** 0.5)))[None]  # [1, hidden, side, side]
        speeds = frequencies(10_000, table.shape[1] // spec.heads // 4)
        self._speeds = torch.tensor(speeds, dtype=torch.float32, device=device)
        # Only for the blocks: the products before and after them are a small share of the time.
        products = PRODUCTS[numerics.tower_products](self._ops, device, placement.dtype)
        self._blocks = [self._load_block(f"{names.blocks}.{block}", products) for block in range(spec.depth)]
        plain = PlainProducts(self._ops, placement.dtype)
        self._mergers = [
            (
                self._load_norm(merger.norm),
                [plain.linear(self._load_weights([name], merger.bias)) for name in merger.linears],
            )
            for merger in spec.mergers
        ]
        self._placed = lru_cache(32)(self._place)

    def __call__(self, sheets: Sequence[Pixels]) -> Tensor:
        """[mergers, visual tokens, decoder hidden], the sheets end to end."""
        spec, placement = self._spec, self._placement
        pixels, grids = normalised(sheets, spec, placement), tile_grids(sheets)
        positions, turns = (torch.cat(parts) for parts in zip(*(self._placed(*grid) for grid in grids), strict=True))
        sequences = self._sequences(np.array([rows * columns * spec.merge**2 for rows, columns in grids]))

        x = positions.add_(self._embed(pixels.flatten(0, 1)))
        merged: dict[Merger, Tensor] = {}
        delta = None
        for index, block in enumerate(self._blocks):
            qkv = block.qkv(x, delta).unflatten(1, (3 * spec.heads, -1))
            if spec.rotary:
                self._ops.rotary(qkv, turns, spec.heads)
            mixed = self._ops.attention(qkv, sequences, spec.heads, causal=False)
            delta = block.mlp(x, block.out(mixed))
            for merger, (norm, linears) in zip(spec.mergers, self._mergers, strict=True):
                if merger.after_block == index:
                    tokens = linears[0](self._normalise(x + delta, norm).view(len(pixels), -1))
                    for projection in linears[1:]:
                        tokens = projection(F.gelu(tokens))
                    merged[merger] = tokens
        return torch.stack([merged[merger] for merger in spec.mergers])

    def _normalise(self, x: Tensor, norm: Norm) -> Tensor:
        """A merger's norm spans either one patch or a whole token's; its weight's width says which."""
        rows = x.view(-1, len(norm.weight))
        return F.layer_norm(rows, norm.weight.shape, norm.weight, norm.bias, norm.eps).to(self._placement.dtype)

    def _sequences(self, lengths: NDArray[np.int64]) -> Sequences:
        spans = np.column_stack([lengths.cumsum() - lengths, lengths, 0 * lengths, 0 * lengths])
        tiling = choose_tiling(spans, self._placement.device, self._placement.dtype, stored=False)
        return Sequences(
            spans, None, tiling, self._placement.upload(torch.from_numpy(tile_table(spans, None, tiling.rows)))
        )

    def _place(self, rows: int, columns: int) -> tuple[Tensor, Tensor]:
        """A grid's position embeddings [patches, hidden], and its rotary cosines and sines [patches, head_dim]."""
        merge, device = self._spec.merge, self._placement.device

        def in_patch_order(grid: Tensor) -> Tensor:
            return grid.reshape(-1, rows, merge, columns, merge).permute(1, 3, 2, 4, 0).flatten(0, 3)

        size = rows * merge, columns * merge
        positions = F.interpolate(self._position_table, size, mode="bilinear", align_corners=True)[0]
        axes = torch.meshgrid([torch.arange(side, device=device) for side in size], indexing="ij")
        angles = (in_patch_order(torch.stack(axes))[..., None] * self._speeds).flatten(1)
        embeddings = in_patch_order(positions).to(self._placement.residual_dtype).contiguous()
        return embeddings, torch.cat([angles.cos(), angles.sin()], dim=1)

    def _load_block(self, prefix: str, products: Products) -> _Block:
        names = self._spec.names
        groups = (names.qkv, [names.out], names.mlp[:1], names.mlp[1:])
        qkv, out, up, down = (self._load_weights([f"{prefix}.{name}" for name in group]) for group in groups)
        attention_norm, mlp_norm = (self._load_norm(f"{prefix}.{name}") for name in names.norms)
        return _Block(
            products.normed_linear(attention_norm, qkv), products.linear(out), products.gelu_mlp(mlp_norm, up, down)
        )

    def _load_norm(self, name: str) -> Norm:
        device, dtype = self._placement.device, self._placement.residual_dtype
        weight, bias = (self._checkpoint[f"{name}.{kind}"].to(device, dtype) for kind in ("weight", "bias"))
        return Norm(weight, self._spec.eps, bias)

    def _load_weights(self, names: Sequence[str], bias: bool = True) -> Weights:
        def joined(kind: str) -> Tensor:
            return self._placement.put(self._checkpoint.joined(f"{name}.{kind}" for name in names))

        return Weights(joined("weight"), joined("bias") if bias else None)
