"""Compiling kernels with Numba, and running them on PyTorch's own threads."""

import ctypes
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, wraps
from typing import Any, TypeAlias

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..notices import notice_failure
from .openmp import parallel_region

Job: TypeAlias = Any  # a record of a kernel's arguments


def helper(function: Callable[..., Any], reorder_sums: bool = False) -> Any:
    """A function for kernels to call. Infinities and NaNs always come through."""
    flags = {"contract", "reassoc"} if reorder_sums else {"contract"}
    return numba.njit(
        function, error_model="numpy", fastmath=flags, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True
    )


def instruction(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Lets kernels call a function that emits LLVM's instructions, with the arguments that follow its builder."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
            return emit(builder, *values) or context.get_dummy_value()

        return intrinsic(wraps(emit)(lambda *_: (signature, generate)))

    return decorate


def declared(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Type) -> ir.Function:
    """One of LLVM's intrinsics."""
    return cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, arguments), name)


@instruction(types.int64(types.int64))
def _increment(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    counter = builder.inttoptr(address, ir.IntType(64).as_pointer())
    return builder.atomic_rmw("add", counter, ir.IntType(64)(1), "monotonic")


@helper
def take(job: Job) -> int:
    """0, 1, 2 and so on, each to one thread. Threads take work as they finish, so uneven pieces still balance."""
    taken: int = _increment(job.counter)
    return taken


class _NotCompiledError(Exception):
    """Raised before the kernel has touched any memory."""


def or_twin(launcher: Callable[..., Any], twin: Callable[..., Any]) -> Callable[..., Any]:
    """The twin runs in place of a launcher whose one kernel Numba cannot compile."""

    def run(*arguments: Any, **options: Any) -> Any:
        try:
            return launcher(*arguments, **options)
        except _NotCompiledError:
            return twin(*arguments, **options)

    return run


class Kernel:
    """A function of a `Job` that every thread runs. It is compiled at its first launch, and kept in Numba's cache."""

    def __init__(self, function: Callable[[Job], None], fields: Mapping[str, type]) -> None:
        self._function = function
        self._record = np.dtype([("counter", int), *fields.items()], align=True)

    def __call__(self, *arguments: float) -> None:
        if self._compiled is None:
            raise _NotCompiledError
        counter = ctypes.c_int64()
        job = np.array((ctypes.addressof(counter), *arguments), self._record)
        assert parallel_region
        parallel_region(self._compiled.address, job.ctypes.data, torch.get_num_threads(), 0)

    @cached_property
    def _compiled(self) -> Any:
        with suppress(Exception):  # Numba may have nowhere to write, or a damaged cache
            return self._compile(cache=True)
        try:
            return self._compile(cache=False)
        except Exception as error:
            notice_failure("Numba", error)
            return None

    def _compile(self, cache: bool) -> Any:
        signature = types.void(numba.from_dtype(self._record))
        return numba.cfunc(signature, error_model="numpy", cache=cache)(self._function)


def kernel(integers: str, floats: str = "") -> Callable[[Callable[[Job], None]], Kernel]:
    """Names the arguments, in order. A tensor goes in as its address."""
    fields = dict.fromkeys(integers.split(), int) | dict.fromkeys(floats.split(), float)
    return lambda function: Kernel(function, fields)
