"""Triton, where it is installed. It has no build for macOS or Windows, and the twins must still import there."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

__all__ = ["HAS_TRITON", "constant", "kernel", "power_of_two", "tl"]

HAS_TRITON = find_spec("triton") is not None

if HAS_TRITON:
    import triton
    import triton.language as tl
else:
    tl = None


def kernel(*varying: str) -> Callable[[Callable[..., Any]], Any]:
    """`triton.jit`. The `varying` integers change between launches, so their values must never cause a compile."""
    return lambda function: triton.jit(function, do_not_specialize=varying) if HAS_TRITON else function


def constant(value: float) -> Any:
    """A global that kernels may read."""
    return tl.constexpr(value) if HAS_TRITON else value


def power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()
