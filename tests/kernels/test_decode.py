import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from skimrank_kernels import TORCH
from skimrank_kernels.decode import Codebook, decode_torch, decode_triton, decoding, pack_codes
from skimrank_kernels.round_rows import ScaledRows
from twins import DEVICE, DTYPES, NUMBA, ON_CPU, assert_close, needs_capability, randn


def arguments(tokens, components, head_dim, dtype):
    means = randn(3, 2, 2, 1, head_dim, dtype=dtype)
    basis = torch.randint(-127, 128, (means[0].numel(), components), dtype=torch.int8, device=DEVICE)
    book = Codebook(ScaledRows(basis, torch.rand(len(basis), 1, device=DEVICE) / 8000), means)
    codes = torch.randint(256, (tokens, components // 2 + 8), dtype=torch.uint8, device=DEVICE)[:, :-8]
    angles = randn(tokens, head_dim // 2)
    return book, codes, torch.randint(3, (tokens,), device=DEVICE), torch.cat([angles.cos(), angles.sin()], 1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("tokens", "components", "head_dim"), [(1, 2, 16), (65, 134, 72), (3, 128, 128)])
def test_the_kernel_matches_its_twin(dtype, tokens, components, head_dim):
    pytest.importorskip("triton")
    needs_capability(8, 0)
    given = arguments(tokens, components, head_dim, dtype)
    assert_close(decode_triton(*given), decode_torch(*given), dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("has_int8", [True, False])
@ON_CPU
def test_a_cpu_decodes_as_the_twin_does(dtype, has_int8, monkeypatch):
    if not has_int8:
        monkeypatch.setattr("skimrank_kernels.cpu.onednn.has_int8_instructions", bool)
    book, *rest = arguments(9, 70, 64, dtype)
    assert_close(decoding(book, NUMBA if has_int8 else TORCH)(*rest), decode_torch(book, *rest), dtype)


@given(st.lists(st.floats(-40, 40, width=32), min_size=4, max_size=4))
def test_a_code_stands_for_the_nearest_odd_level(values):
    levels = torch.tensor([values])
    book = Codebook(ScaledRows(torch.eye(4, dtype=torch.int8), torch.ones(4, 1)), torch.zeros(1, 2, 1, 1, 2))
    decoded = decode_torch(book, pack_codes(levels), torch.tensor([0]), torch.tensor([[1.0, 0.0]])).flatten()
    assert (decoded % 2 == 1).all()
    assert ((decoded - levels[0].clamp(-15, 15)).abs() <= 1 + 1e-5).all()
