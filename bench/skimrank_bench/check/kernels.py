"""Each kernel against its twin, which gets the same arguments in float32."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from skimrank_engine.models.shape import DecoderShape
from skimrank_kernels import TORCH, Ops, ops_for
from skimrank_kernels.decode import decode_torch, decode_triton
from skimrank_kernels.gated_product import gated_product_torch, gated_product_triton
from skimrank_kernels.int8_product import int8_product_torch, int8_product_triton
from skimrank_kernels.language import HAS_TRITON
from skimrank_kernels.multipliers import fp8_multiplier
from skimrank_kernels.round_rows import FP8, ScaledRows
from skimrank_kernels.scatter import scatter_torch, scatter_triton

from .session import Session
from .steps import Outcome, Step
from .trials import Arguments

Kernel = Callable[..., Any]

# Of an element's size plus its row's RMS. In 16 bits it is four steps; in 32, a fifth of what TF32 would lose.
_TOLERANCES = {torch.bfloat16: 2**-5, torch.float16: 2**-8, torch.float32: 1e-4}
# Tensor cores add FP8 products up with fewer bits than float32. This is half a step of the operands.
_FP8_PRODUCT_TOLERANCE = 2**-4
# A GPU divides approximately, so a value halfway between two 8-bit steps may round either way.
_MOST_TIES = 0.02
# More than two tiles of any kernel, and a multiple of none.
_TOKENS = 301
_BRIEF_TOKENS = 7


def _fp8_product(x: ScaledRows, weight: ScaledRows, bias: Tensor | None) -> Tensor:
    return fp8_multiplier(TORCH, x.values.device, torch.bfloat16).product(weight, bias)(x)


def _fp8_product_twin(x: ScaledRows, weight: ScaledRows, bias: Tensor | None) -> Tensor:
    return torch.nn.functional.linear(x.widened(), weight.widened(), bias)


_BESIDE_OPS: dict[str, tuple[Kernel, Kernel]] = {
    "decode": (decode_triton, decode_torch),
    "gated_product": (gated_product_triton, gated_product_torch),
    "fp8_product": (_fp8_product, _fp8_product_twin),
    "int8_product": (int8_product_triton, int8_product_torch),
    "scatter": (scatter_triton, scatter_torch),
}
KERNELS = (*Ops._fields, *_BESIDE_OPS)


def kernel_steps(session: Session, dtype: torch.dtype) -> Iterator[Step]:
    ops = ops_for(session.placement.device, dtype)
    for name in KERNELS:
        needs_fp8 = name.startswith("fp8")
        if (needs_fp8 and dtype != torch.bfloat16) or (name == "gated_product" and dtype == torch.float32):
            continue  # skimrank never runs these
        if name == "rescale" and session.placement.on_gpu:
            continue
        kernel, twin = _BESIDE_OPS.get(name) or (getattr(ops, name), getattr(TORCH, name))
        title = f"kernel {name}, {session.placed(dtype).dtype_name}"
        skip = session.lacks(dtype, needs_fp8) or _why_absent(session, name, kernel is twin)
        yield Step(title, partial(_check, session, title, name, dtype, kernel, twin), skip=skip)


def _why_absent(session: Session, name: str, is_twin: bool) -> str | None:
    if not session.placement.on_gpu:
        return "a CPU has no such kernel" if is_twin or name in _BESIDE_OPS else None
    if not HAS_TRITON and name != "fp8_product":
        return "Triton is not installed"
    if name == "gated_product" and torch.cuda.get_device_capability(session.placement.device) != (9, 0):
        return "it needs a Hopper GPU"
    if name in ("decode", "int8_product") and torch.cuda.get_device_capability(session.placement.device) < (8, 0):
        return "it needs an Ampere GPU, or newer"
    return None


def _check(session: Session, title: str, name: str, dtype: torch.dtype, kernel: Kernel, twin: Kernel) -> list[Outcome]:
    torch.manual_seed(session.options.seed)
    tower = session.config["vision_config"]
    tower_heads = tower.get("num_heads") or tower["num_attention_heads"]
    arguments = Arguments(
        session.placed(dtype),
        DecoderShape.from_config(session.config["text_config"]),
        tower_heads,
        tower["hidden_size"] // tower_heads,
        tokens=_BRIEF_TOKENS if session.options.brief else _TOKENS,
        fp8_too=session.placement.on_gpu and dtype == torch.bfloat16 and not session.lacks(dtype, fp8=True),
    )
    shares = {trial: share_of_bound(kernel, twin, given) for trial, given in getattr(arguments, name)()}
    worst = max(shares, key=shares.__getitem__)
    detail = f"its largest error is {shares[worst]:.2f} of the bound ({worst})"
    return [Outcome(title, "passed" if shares[worst] <= 1 else "failed", detail, {"share_of_bound": shares})]


def share_of_bound(kernel: Kernel, twin: Kernel, arguments: tuple[Any, ...]) -> float:
    """The worst over the result and the arguments, which many kernels write to. The arguments are used up."""
    widened = [_widened(argument) for argument in arguments]
    want = _tensors(twin(*widened), *widened)
    got = _tensors(kernel(*arguments), *arguments)
    multiplies_fp8 = isinstance(arguments[0], ScaledRows) and arguments[0].values.dtype == FP8
    shares = [_share(ours, theirs, multiplies_fp8) for ours, theirs in zip(got, want, strict=True)]
    return math.inf if any(map(math.isnan, shares)) else max(shares)


def _widened(argument: Any) -> Any:
    if isinstance(argument, ScaledRows) and argument.values.itemsize > 1:
        return ScaledRows(*map(_widened, argument))
    if not isinstance(argument, Tensor):
        return argument
    return argument.to(torch.float32 if argument.is_floating_point() else argument.dtype, copy=True)


def _tensors(*values: Any) -> list[Tensor]:
    parts = [part for value in values for part in (value if isinstance(value, ScaledRows) else [value])]
    return [part for part in parts if isinstance(part, Tensor)]


def _share(got: Tensor, want: Tensor, multiplies_fp8: bool) -> float:
    if got.shape != want.shape:
        return math.inf
    size = want.float().abs()
    error = (got.float() - want.float()).abs()
    if got.dtype in _TOLERANCES:
        tolerance = _FP8_PRODUCT_TOLERANCE if multiplies_fp8 else _TOLERANCES[got.dtype]
        bound = tolerance * (size + size.square().mean(-1, keepdim=True).sqrt())
        return float((error / bound.clamp_min(1e-30)).max().item())
    step = (size / 8).clamp_min(2**-9) if got.is_floating_point() else 1
    if not (error <= step).all().item():
        return math.inf
    return float((error > 0).float().mean().item()) / _MOST_TIES
