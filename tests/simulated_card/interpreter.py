"""Triton's interpreter keeps bfloat16 and FP8 as bit patterns, and computes with them wrongly. torch does not."""

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder, TensorHandle

_NARROW = {"bf16": (torch.bfloat16, torch.uint16), "fp8e4nv": (torch.float8_e4m3fn, torch.uint8)}
_LARGEST_FP8 = 448


def _widened(handle):
    if handle.dtype.name not in _NARROW:
        return handle
    narrow = torch.from_numpy(handle.data.copy()).view(_NARROW[handle.dtype.name][0])
    return TensorHandle(narrow.float().numpy(), tl.float32)


def _cast(_, handle, to, rounding=None):
    data, to = _widened(handle).data, to.scalar
    if to.name not in _NARROW:
        return TensorHandle(data.astype(interpreter._get_np_dtype(to)), to)
    dtype, bits = _NARROW[to.name]
    wide = torch.from_numpy(data.astype(np.float32))
    if to.is_fp8():  # a card saturates
        wide = wide.clamp(-_LARGEST_FP8, _LARGEST_FP8)
    return TensorHandle(wide.to(dtype).view(bits).numpy(), to)


def install():
    dot, binary_op, call = InterpreterBuilder.create_dot, InterpreterBuilder.binary_op, InterpretedFunction.__call__

    def widened_op(builder, left, right, op):
        out = binary_op(builder, _widened(left), _widened(right), op)
        return _cast(builder, out, left.dtype) if left.dtype.name in _NARROW and out.data.dtype != bool else out

    def quick_call(function, *arguments, **options):
        """The interpreter patches the whole language again for each helper, which is most of a kernel's time."""
        patched = not tl.core.is_builtin(tl.core.load)
        return function.rewrite()(*arguments, **options) if patched else call(function, *arguments, **options)

    InterpreterBuilder.cast_impl = InterpreterBuilder.create_fp_to_fp = _cast
    InterpreterBuilder.create_dot = lambda self, a, b, *rest: dot(self, _widened(a), _widened(b), *rest)
    InterpreterBuilder.binary_op = widened_op
    InterpretedFunction.__call__ = quick_call
    # Outside Triton's debug mode, nothing looks at the outcome of these checks.
    interpreter.interpreter_builder.options = interpreter.InterpreterOptions(sanitize_overflow=False)
