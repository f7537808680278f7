"""The scatter kernel and its twin, each against a plain loop."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from skimrank_kernels.scatter import Loads, load_table, scatter_torch, scatter_triton
from skimrank_kernels.sequences import Prefix

pytest.importorskip("triton")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BLOCKS, BLOCK, LAYER = 3, 16, 1


def check(sizes, kv_heads=2, heads=2, first_head=0, dim=16, dtype=torch.float32, stored=torch.int8, by_token=False):
    """`sizes` has each prefix's length, and how many of its last tokens to write."""
    prefixes = [
        Prefix(
            torch.randint(-127, 128, (2, 2 * kv_heads, length, dim), device=DEVICE).to(stored),
            torch.rand(2, 2 * kv_heads, length, device=DEVICE) / 50 if stored == torch.int8 else None,
        )
        for length, _ in sizes
    ]
    slots = np.split(torch.randperm(BLOCKS * BLOCK).numpy(), np.cumsum([count for _, count in sizes]))[:-1]
    before = torch.randn(BLOCKS, BLOCK, heads, 2 * dim, device=DEVICE).to(dtype).transpose(1, 2)
    before = before if by_token else before.contiguous()
    want = before.clone()
    for prefix, own in zip(prefixes, slots, strict=True):
        for token, slot in enumerate(own, -len(own)):
            scales = 1 if prefix.scales is None else prefix.scales[LAYER, :, token, None]
            states = (prefix.values[LAYER, :, token].float() * scales).view(2, kv_heads, dim)
            want[slot // BLOCK, :, slot % BLOCK] = torch.cat([*states[:, first_head : first_head + heads]], dim=1)
    loads = Loads(prefixes, slots, torch.from_numpy(load_table(prefixes, slots)).to(DEVICE))
    for scatter in (scatter_triton, scatter_torch):
        cache = before.clone()
        scatter(cache, loads, LAYER, first_head)
        torch.testing.assert_close(cache, want)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, pytest.param(torch.bfloat16, marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("kv_heads", "heads", "first_head", "dim"), [(8, 8, 0, 128), (3, 3, 0, 72), (4, 2, 2, 32)])
@pytest.mark.parametrize("by_token", [False, True])
def test_scatter(dtype, kv_heads, heads, first_head, dim, by_token):
    check([(3, 3), (9, 2), (1, 1)], kv_heads, heads, first_head, dim, dtype, by_token=by_token)


def test_scatter_of_states_that_are_not_quantised():
    check([(5, 4)], dtype=torch.float16, stored=torch.float16)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 3)), min_size=1, max_size=3))
def test_scatter_on_any_lengths(sizes):
    check([(skipped + count, count) for skipped, count in sizes])
