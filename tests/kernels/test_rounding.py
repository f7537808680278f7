"""Rows in eight bits, and their products."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from skimrank_kernels import TORCH, TRITON, ops_for, round_rows
from skimrank_kernels.cpu import onednn
from skimrank_kernels.int8_product import HOPPER, SMALL, int8_product_torch, int8_product_triton
from skimrank_kernels.multipliers import Multiplier, fp8_multiplier, int8_multiplier
from skimrank_kernels.products import Norm, PlainProducts, Weights
from skimrank_kernels.round_rows import FP8, Rounding, ScaledRows, Step, rounded
from skimrank_kernels.scaled_products import Int8Products
from twins import DEVICE, DTYPES, NUMBA, ON_BOTH, ON_CPU, assert_close, needs_capability, randn

pytest.importorskip("triton")

NORMS = Step.RMS_NORM, Step.LAYER_NORM
WITH_VNNI = pytest.mark.skipif(DEVICE != "cpu" or not onednn.has_int8_instructions(), reason="for a CPU with VNNI")


def rounding_to(dtype, step, width):
    return Rounding(dtype, step, randn(width), 1e-6, randn(width) if step == Step.GELU else None)


def assert_same_integers(got, want):
    torch.testing.assert_close(got.scales, want.scales, rtol=1e-4, atol=0)
    steps = (got.values.int() - want.values.int()).abs()
    assert steps.max() <= 1
    assert steps.float().mean() < 0.02  # a value halfway between two steps may round either way


def relative_error(got, want):
    return ((got.float() - want).norm() / want.norm()).item()


@ON_BOTH
@pytest.mark.parametrize("step", [Step.NONE, *NORMS, Step.GELU])
@pytest.mark.parametrize("width", [70, 576])
@pytest.mark.filterwarnings("ignore:overflow encountered in exp")
def test_int8_rows(ops, dtype, step, width):
    x, how = randn(3, width, dtype=dtype) * 3 + 1, rounding_to(torch.int8, step, width)
    delta = randn(3, width, dtype=dtype) if step in NORMS else None
    twin_x = x.to(torch.float32, copy=True)
    assert_same_integers(ops.round_rows(x, how, delta), TORCH.round_rows(twin_x, how, delta))
    assert_close(x, twin_x.to(dtype), dtype)


@ON_CPU
@given(st.integers(1, 70), st.integers(8, 300), st.sampled_from([Step.NONE, Step.GELU, Step.SWIGLU]), st.booleans())
def test_numba_takes_a_products_rows_before_their_scales(rows, width, step, narrow):
    values = randn(rows, width * (1 + (step == Step.SWIGLU)), dtype=torch.bfloat16 if narrow else torch.float32)
    x, how = ScaledRows(values * 100, torch.rand(rows, 1) / 30 + 0.01), rounding_to(torch.uint8, step, width)
    assert_same_integers(NUMBA.round_rows(x, how), TORCH.round_rows(x, how))
    bias = randn(values.shape[1]) if rows % 2 else None
    want = TORCH.rescale(ScaledRows(x.values.clone(), x.scales), bias)
    assert_close(NUMBA.rescale(x, bias), want, values.dtype)


@ON_BOTH
@pytest.mark.parametrize("step", [Step.NONE, *NORMS, Step.GELU])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_row_that_is_not_finite_shows_in_its_own_scale(ops, dtype, step):
    x = randn(6, 200, dtype=dtype)
    x[0, 7], x[1, 199], x[2], x[3, :2] = torch.nan, torch.inf, 0, torch.tensor([-3e4, 3e4]).to(x)
    rows = ops.round_rows(x, rounding_to(torch.int8, step, 200))
    assert rows.scales.isfinite().flatten().tolist() == [False, False, True, True, True, True]


@given(st.integers(1, 300))
def test_turned_operands_have_the_same_product(width):
    x, weight = randn(9, width), randn(20, width)
    assert (
        relative_error(rounded(x, torch.int8).widened() @ rounded(weight, torch.int8).widened().T, x @ weight.T) < 0.02
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("step", [Step.NONE, Step.RMS_NORM])
def test_fp8_rows(dtype, step, monkeypatch):
    needs_capability(8, 9)
    if DEVICE == "cpu":
        # The interpreter's cast to FP8 loses the carry when it rounds up, so there all but the cast is compared.
        monkeypatch.setattr(round_rows, "FP8", torch.float32)
    x, how = randn(3, 200, dtype=dtype), rounding_to(round_rows.FP8, step, 200)
    got, want = (ops.round_rows(x, how) for ops in (TRITON, TORCH))
    torch.testing.assert_close(got.scales, want.scales)
    # One step of e4m3: a value halfway between two may round either way.
    torch.testing.assert_close(
        got.values.float(), want.values.float(), rtol=1 / 8 if DEVICE == "cuda" else 1e-5, atol=2**-9
    )


def test_an_fp8_product_is_that_of_the_rounded_operands():
    needs_capability(8, 9)
    x, weight, bias = rounded(randn(5, 64), FP8), rounded(randn(32, 64) / 8, FP8), randn(32)
    product = fp8_multiplier(TORCH, torch.device(DEVICE), torch.bfloat16).product(weight, bias)
    assert_close(product(x).float(), F.linear(x.widened(), weight.widened(), bias), torch.bfloat16)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize(("tile", "tokens", "width"), [(SMALL, 1, 64), (SMALL, 1100, 70), (HOPPER, 130, 192)])
def test_int8_product(dtype, gated, tile, tokens, width):
    needs_capability(*(9, 0) if tile is HOPPER else (8, 0))
    operands = rounded(randn(tokens, width), torch.int8), rounded(randn(266, width) / 12, torch.int8)
    arguments = *operands, None if gated else randn(266), dtype, gated, tile
    assert_close(int8_product_triton(*arguments), int8_product_torch(*arguments), dtype)


@WITH_VNNI
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_cpus_int8_product_does_not_saturate_at_the_largest_operands(dtype):
    cpu = torch.device("cpu")
    multiplier = int8_multiplier(ops_for(cpu, dtype), cpu, dtype)
    assert type(multiplier) is not Multiplier
    weight = ScaledRows(randn(40, 1536).sign().mul(127).to(torch.int8), torch.rand(40, 1) / 4000)
    x = ScaledRows(weight.values.add(128).view(torch.uint8), weight.scales)
    bias = randn(40)
    assert_close(multiplier.product(weight, bias)(x), int8_product_torch(weight, weight, bias, dtype), dtype)


@WITH_VNNI
def test_int8_stays_right_where_onednn_is_held_below_vnni():
    test = f"{__file__}::test_branches_in_int8_are_near_the_plain_ones"
    command = [sys.executable, "-m", "pytest", "-q", test]
    ran = subprocess.run(command, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, stdout=subprocess.PIPE, text=True)
    assert ran.returncode == 0, ran.stdout


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("branch", ["linear", "rms", "layer", "gated", "gelu"])
def test_branches_in_int8_are_near_the_plain_ones(dtype, branch):
    """With a large channel, a dead one, and widths that no block divides."""
    device = torch.device(DEVICE)
    x, delta, gains = randn(7, 200), randn(7, 200), randn(200).abs() + 0.5
    gains[3], gains[4] = 30, 0
    up, down = randn(180, 200) / 20, randn(200, 90) / 9
    up[:, 3] /= 30
    up[:, 5] = 0
    tensors = x, delta, gains, randn(200), up, randn(180), down, randn(200)

    def run(products, x, delta, gains, shift, up, up_bias, down, down_bias):
        rms, layer = Norm(gains, 1e-6), Norm(gains, 1e-6, shift)
        return {
            "linear": lambda: products.linear(Weights(up, up_bias))(x),
            "rms": lambda: products.normed_linear(rms, Weights(up))(x, None),
            "layer": lambda: products.normed_linear(layer, Weights(up, up_bias))(x, delta),
            "gated": lambda: products.gated_mlp(rms, Weights(up), Weights(down))(x, delta),
            "gelu": lambda: products.gelu_mlp(layer, Weights(up[:90], up_bias[:90]), Weights(down, down_bias))(
                x, delta
            ),
        }[branch]()

    narrow = [tensor.to(dtype, copy=True) for tensor in tensors]
    got = run(Int8Products(ops_for(device, dtype), device, dtype), *narrow)
    assert got.dtype == dtype
    assert relative_error(got, run(PlainProducts(TORCH, torch.float32), *tensors)) < 0.03
    assert relative_error(narrow[0], x) < 0.01  # the residual stream
