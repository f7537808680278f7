"""What the tests of kernels against their twins share."""

import pytest
import torch

from skimrank_kernels import TORCH, TRITON, ops_for

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOLERANCE = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
# The interpreter's bfloat16 is silently wrong.
DTYPES = [torch.float32, torch.float16, pytest.param(torch.bfloat16, marks=pytest.mark.gpu)]
NUMBA = ops_for(torch.device("cpu"), torch.float32)
ON_CPU = pytest.mark.skipif(DEVICE != "cpu" or NUMBA is TORCH, reason="Numba's kernels are not in use")
ON_BOTH = pytest.mark.parametrize(
    ("ops", "dtype"),
    [
        pytest.param(TRITON, torch.float32, id="triton-float32"),
        pytest.param(TRITON, torch.float16, id="triton-float16"),
        pytest.param(TRITON, torch.bfloat16, id="triton-bfloat16", marks=pytest.mark.gpu),
        pytest.param(NUMBA, torch.float32, id="numba-float32", marks=ON_CPU),
        pytest.param(NUMBA, torch.bfloat16, id="numba-bfloat16", marks=ON_CPU),
    ],
)


def randn(*shape, dtype=torch.float32):
    return torch.randn(*shape, device=DEVICE).to(dtype)


def assert_close(got, want, dtype):
    torch.testing.assert_close(got, want, atol=TOLERANCE[dtype], rtol=TOLERANCE[dtype])


def needs_capability(*least):
    if DEVICE == "cuda" and torch.cuda.get_device_capability() < least:
        pytest.skip(f"needs compute capability {least}")
