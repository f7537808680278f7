"""Each kernel against its twin. Without a GPU, Triton's run in its interpreter, and Numba's run as well."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from skimrank_kernels import TORCH, TRITON
from skimrank_kernels.gated_product import gated_product_torch, gated_product_triton
from skimrank_kernels.linear import gated_linear, gelu_linear, linear
from skimrank_kernels.round_rows import FP8, rounded
from skimrank_kernels.sequences import FLOAT32, LONG, SHORT, Prefix, Sequences, tile_table
from twins import DEVICE, DTYPES, NUMBA, ON_BOTH, ON_CPU, assert_close, needs_capability, randn

pytest.importorskip("triton")

# Heads, KV heads and head_dim of Qwen3-VL, SmolVLM, Qwen2.5-VL, GLM-4.1V and the 8B's vision tower.
GROUPINGS = [(4, 2, 128), (9, 3, 64), (7, 1, 32), (16, 1, 16), (2, 2, 72)]


def random_prefix(kv_heads, tokens, dim):
    values = torch.randint(-127, 128, (2, 2 * kv_heads, tokens, dim), dtype=torch.int8, device=DEVICE)
    return Prefix(values, torch.rand(2, 2 * kv_heads, tokens, device=DEVICE) / 50)


def packed(lengths, shared_spans, prefixes, tiling, group):
    spans = np.column_stack([np.cumsum(lengths) - lengths, lengths, shared_spans])
    tiles = torch.from_numpy(tile_table(spans, prefixes, tiling.rows // group)).to(DEVICE)
    return Sequences(spans, prefixes, tiling, tiles, all(p.scales is not None for p in prefixes or () if p))


@ON_BOTH
@pytest.mark.parametrize("hidden", [1, 576, 2048])
@pytest.mark.parametrize("add", [False, True])
def test_add_norm(ops, dtype, hidden, add):
    x, weight = randn(3, hidden, dtype=dtype), randn(hidden, dtype=dtype)
    delta, twin_x = randn(3, hidden, dtype=dtype) if add else None, x.clone()
    assert_close(ops.add_norm(x, delta, weight, 1e-6), TORCH.add_norm(twin_x, delta, weight, 1e-6), dtype)
    assert_close(x, twin_x, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [5, 1536, 13696])
def test_swiglu(dtype, width):
    gate_up = randn(3, 2 * width, dtype=dtype)
    assert_close(TRITON.swiglu(gate_up), TORCH.swiglu(gate_up), dtype)


@ON_BOTH
@pytest.mark.parametrize(("heads", "kv_heads", "dim"), GROUPINGS)
@pytest.mark.parametrize("normed", [False, True])
def test_rotary(ops, dtype, heads, kv_heads, dim, normed):
    qkv, angles = randn(3, heads + 2 * kv_heads, dim, dtype=dtype), randn(3, dim // 2)
    twin, values = qkv.clone(), qkv[:, -kv_heads:].clone()
    arguments = torch.cat([angles.cos(), angles.sin()], 1), kv_heads, randn(2, dim, dtype=dtype) if normed else None
    ops.rotary(qkv, *arguments, 1e-6)
    TORCH.rotary(twin, *arguments, 1e-6)
    assert_close(qkv, twin, dtype)
    assert torch.equal(qkv[:, -kv_heads:], values)


@ON_BOTH
@pytest.mark.parametrize(("heads", "kv_heads", "dim"), GROUPINGS)
@pytest.mark.parametrize("kind", ["shared", "stored", "stored whole", "bidirectional"])
def test_attention(ops, dtype, heads, kv_heads, dim, kind):
    lengths = np.array([1, 67, 10])
    prefixes = [random_prefix(kv_heads, 65, dim), None, random_prefix(kv_heads, 3, dim)] if "stored" in kind else None
    if kind == "stored whole":
        prefixes = [prefix and Prefix(randn(*prefix.values.shape, dtype=dtype)) for prefix in prefixes]
    shared = None if kind == "bidirectional" else randn(80, 2 * kv_heads, dim, dtype=dtype)
    tiling = FLOAT32 if dtype == torch.float32 else SHORT if prefixes else LONG
    sequences = packed(lengths, [(0, 0), (0, 9), (9, 71)], prefixes, tiling, heads // kv_heads)
    qkv = randn(78, heads + 2 * kv_heads, dim, dtype=dtype)
    arguments = qkv, sequences, kv_heads, shared, 1, kind != "bidirectional"
    assert_close(ops.attention(*arguments), TORCH.attention(*arguments), dtype)


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(0, 40), st.integers(0, 40)), min_size=1, max_size=3))
def test_attention_on_any_lengths(shapes):
    lengths = np.array([length for length, _, _ in shapes])
    prefixes = [random_prefix(1, kept, 16) if kept else None for _, _, kept in shapes]
    sequences = packed(lengths, [(40 - shared, shared) for _, shared, _ in shapes], prefixes, FLOAT32, 3)
    arguments = randn(lengths.sum(), 5, 16), sequences, 1, randn(40, 2, 16)
    assert_close(TRITON.attention(*arguments), TORCH.attention(*arguments), torch.float32)


@ON_CPU
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@given(
    st.lists(st.tuples(st.integers(1, 200), st.integers(0, 140), st.integers(0, 140)), min_size=1, max_size=3),
    st.tuples(st.integers(1, 20), st.integers(1, 3), st.integers(1, 80)),
    st.sampled_from([SHORT, LONG]),
    st.booleans(),
)
def test_numba_attention_on_any_shape(dtype, shapes, heads, tiling, causal):
    (group, kv_heads, dim), lengths = heads, np.array([length for length, _, _ in shapes])
    prefixes = [random_prefix(kv_heads, kept, dim) if kept else None for _, _, kept in shapes]
    sequences = packed(lengths, [(140 - shared, shared) for _, shared, _ in shapes], prefixes, tiling, group)
    qkv = randn(lengths.sum(), (group + 2) * kv_heads, dim, dtype=dtype)
    arguments = qkv, sequences, kv_heads, randn(140, 2 * kv_heads, dim, dtype=dtype), 1, causal
    assert_close(NUMBA.attention(*arguments), TORCH.attention(*arguments), dtype)


@ON_CPU
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("head", [0, 1, 2], ids=["query", "key", "value"])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_numba_attention_shows_what_is_not_finite_in_its_own_sequence_only(dtype, head, bad):
    qkv = randn(150, 3, 6, dtype=dtype).abs()
    qkv[69, head] = bad
    mixed = NUMBA.attention(qkv, packed(np.array([1, 70, 79]), [(0, 0)] * 3, None, SHORT, 1), 1)
    assert [part.isfinite().all().item() for part in mixed.split([1, 70, 79])] == [True, False, True]


@ON_CPU
def test_numba_attention_with_far_apart_scores():
    arguments = randn(100, 3, 16) * 12, packed(np.array([100]), [(0, 0)], None, SHORT, 1), 1
    torch.testing.assert_close(NUMBA.attention(*arguments), TORCH.attention(*arguments), atol=2e-3, rtol=0)


@ON_CPU
def test_numba_rounds_to_bfloat16_as_torch_does():
    bits = torch.arange(-(2**31), 2**31, 2**14).int()  # every tie, infinity and kind of NaN
    delta = torch.cat([bits, bits + 1]).view(torch.float32).view(-1, 128)
    x = torch.zeros_like(delta, dtype=torch.bfloat16)
    NUMBA.add_norm(x, delta, torch.ones(128), 1e-6)
    torch.testing.assert_close(x, delta.bfloat16(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("heads", "kv_heads", "dim"), GROUPINGS)
def test_quantize(dtype, heads, kv_heads, dim):
    kv = randn(9, heads + 2 * kv_heads, dim, dtype=dtype)[:, heads:]
    kv[4] = 0
    rows, outputs = torch.tensor([0, 4, 5, 8, 2], device=DEVICE), []
    for ops in (TRITON, TORCH):
        values = torch.empty(2 * kv_heads, 5, dim, dtype=torch.int8, device=DEVICE)
        scales = torch.empty(2 * kv_heads, 5, device=DEVICE)
        ops.quantize(kv, rows, values, scales)
        error = (values * scales[..., None] - kv[rows].transpose(0, 1)).abs()
        assert (error <= 0.5001 * scales[..., None]).all()
        outputs.append((values, scales))
    torch.testing.assert_close(outputs[0][1], outputs[1][1])
    # A GPU divides approximately, so a value halfway between two steps may round either way.
    assert (outputs[0][0] != outputs[1][0]).float().mean() < 0.01


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("hidden", [7, 576])
def test_readout(dtype, hidden):
    spans = torch.tensor([[0, 1], [1, 9], [0, 0], [12, 4]], device=DEVICE)
    arguments = randn(16, hidden, dtype=dtype), randn(16, hidden, dtype=dtype), spans, randn(2, hidden) / 10, 1e-6
    assert_close(TRITON.readout(*arguments), TORCH.readout(*arguments), torch.float32)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_linear(dtype):
    x, weight, bias = randn(5, 33, dtype=dtype), randn(17, 33, dtype=dtype), randn(17, dtype=dtype)
    assert_close(linear(weight, bias)(x), (x.double() @ weight.double().T + bias).to(dtype), dtype)
    activated = torch.nn.functional.gelu(x.double() @ weight.double().T + bias, approximate="tanh")
    assert_close(gelu_linear(weight, bias)(x), activated.to(dtype), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("ops", [TORCH, TRITON], ids=["torch", "triton"])
def test_gated_linear(dtype, ops):
    x, weight = randn(5, 32, dtype=dtype), randn(96, 32, dtype=dtype) / 6
    assert_close(gated_linear(weight, ops)(x), TORCH.swiglu(x.double() @ weight.double().T).to(dtype), dtype)


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("fp8", [False, True])
@pytest.mark.parametrize(("tokens", "hidden", "width"), [(1, 64, 128), (1100, 144, 200)])
def test_gated_product(dtype, fp8, tokens, hidden, width):
    needs_capability(9, 0)
    operands = [randn(tokens, hidden, dtype=dtype), randn(2 * width, hidden, dtype=dtype) / 12]
    operands = [rounded(operand, FP8) for operand in operands] if fp8 else operands
    assert_close(gated_product_triton(*operands, dtype), gated_product_torch(*operands, dtype), dtype)
