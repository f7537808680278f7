"""The most that the device can do, measured on the decoder's own matrix shapes."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from skimrank_engine.base.devices import Placement
from skimrank_engine.models.shape import DecoderShape
from skimrank_kernels import ops_for
from skimrank_kernels.linear import linear
from skimrank_kernels.multipliers import int8_multiplier
from skimrank_kernels.round_rows import rounded

from .timing import Stopwatch

_CALLS = 10
_GPU_ROWS = 16_384
_CPU_ROWS = 1_024
_BUS_BYTES = 1 << 28


def measure_ceilings(placement: Placement, shape: DecoderShape, int8: bool) -> dict[str, float]:
    """Each matrix rate is the best of any shape and kernel, so that a share of it is never flattering."""
    rates: dict[str, float] = {}
    rows = _GPU_ROWS if placement.on_gpu else _CPU_ROWS
    qkv = (shape.heads + 2 * shape.kv_heads) * shape.head_dim
    for inputs, outputs in ((shape.hidden, qkv), (shape.hidden, 2 * shape.mlp), (shape.mlp, shape.hidden)):
        x, weight = (
            torch.randn(size, inputs, device=placement.device, dtype=placement.dtype) for size in (rows, outputs)
        )
        products: list[tuple[str, Callable[[], object]]] = [
            ("matrix_tflops", partial(F.linear, x, weight)),
            ("matrix_tflops", partial(linear(weight), x)),
        ]
        if has_fp8(placement):
            operands = x.to(torch.float8_e4m3fn), weight.to(torch.float8_e4m3fn).T
            scales = torch.ones(rows, 1, device=placement.device), torch.ones(1, outputs, device=placement.device)
            product = partial(torch._scaled_mm, *operands, *scales, out_dtype=torch.bfloat16, use_fast_accum=True)
            products.append(("fp8_matrix_tflops", product))
        if int8:
            products.append(("int8_matrix_tflops", _int8_product(placement, x, weight)))
        for name, call in products:
            rates[name] = max(rates.get(name, 0), 2 * rows * inputs * outputs / _best_seconds(placement, call) / 1e12)
    if placement.on_gpu:
        pinned = torch.empty(_BUS_BYTES, dtype=torch.int8, pin_memory=True)
        copy = partial(pinned.to, placement.device, non_blocking=True)
        rates["bus_gb_per_second"] = len(pinned) / _best_seconds(placement, copy) / 1e9
    return rates


def has_fp8(placement: Placement) -> bool:
    return placement.on_gpu and torch.cuda.get_device_capability(placement.device) >= (8, 9)


def _int8_product(placement: Placement, x: Tensor, weight: Tensor) -> Callable[[], object]:
    """skimrank's own, on rows that are already rounded."""
    multiplier = int8_multiplier(ops_for(placement.device, placement.dtype), placement.device, placement.dtype)
    product = multiplier.inner_product(rounded(weight, multiplier.weight_dtype))
    return partial(product, rounded(x, multiplier.input_dtype))


def _best_seconds(placement: Placement, call: Callable[[], object]) -> float:
    times = []
    for _ in range(4):
        with (watch := Stopwatch(placement)):
            for _ in range(_CALLS):
                call()
        times.append(watch.seconds() / _CALLS)
    return min(times)
