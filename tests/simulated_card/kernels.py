"""Triton launches. Every address that a kernel loads or stores must lie in live memory of its own card."""

import copy
import warnings
from functools import partial

import numpy as np
import torch
from torch._C import DisableTorchFunction
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder
from triton.tools.tensor_descriptor import TensorDescriptor

from . import records
from .graphs import capture_on
from .memory import block_at, card_holding, queue_work
from .records import LOCK, require
from .runtime import card
from .streams import current_stream, here

_interpret = InterpretedFunction.run


class _Launch:
    def __init__(self, queue):
        self.card = queue.card
        self.reads, self.writes = set(), set()
        self.working = set()  # programs


_launch = None


def _touch(builder, pointers, mask, blocks):
    if pointers.data.size > 1:
        _launch.working.add(builder.grid_idx)
    addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape)]
    if addresses.size:
        size = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        blocks.add(block_at(_launch.card, int(addresses.min()), int(addresses.max()) + size))


def _execute(kernel, grid, descriptors, queue, arguments, options):
    global _launch
    _launch, arguments = _Launch(queue), list(arguments)
    for position, descriptor in descriptors.items():
        arguments[position] = _based_on(descriptor, arguments[position])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a card says nothing of a NaN
        _interpret(kernel, *arguments, grid=grid, warmup=False, **options)
    launch, _launch = _launch, None
    records.programs[kernel.fn.__name__] += len(launch.working)
    queue_work(queue, launch.reads, launch.writes)


def _based_on(descriptor, tensor):
    descriptor = copy.copy(descriptor)
    descriptor.base = tensor
    return descriptor


def _run(kernel, *arguments, grid, warmup, **options):
    name = kernel.fn.__name__
    descriptors = {n: _based_on(a, None) for n, a in enumerate(arguments) if isinstance(a, TensorDescriptor)}
    arguments = [argument.base if n in descriptors else argument for n, argument in enumerate(arguments)]
    with LOCK, DisableTorchFunction():
        tensors = [value for value in (*arguments, *options.values()) if isinstance(value, torch.Tensor)]
        # Triton launches on the current card, wherever its arguments are.
        require({card_holding(tensor) for tensor in tensors} == {here.card}, f"{name} was given another's memory")
        in_fp8 = any(tensor.dtype == torch.float8_e4m3fn for tensor in tensors)
        require(card.capability >= (8, 9) or not in_fp8, f"{name} needs FP8")
        require(card.capability >= (9, 0) or not descriptors, f"{name} needs tensor descriptors")
        work = partial(_execute, kernel, grid, descriptors)
        if graph := capture_on(here.card):
            graph.record(work, (arguments, options))
        else:
            records.launches[name] += 1
            work(current_stream().queue, arguments, options)


def install():
    load, store = InterpreterBuilder.create_masked_load, InterpreterBuilder.create_masked_store
    patch_core = interpreter._patch_lang_core

    def checked_load(builder, pointers, mask, *rest, **options):
        _touch(builder, pointers, mask, _launch.reads)
        return load(builder, pointers, mask, *rest, **options)

    def checked_store(builder, pointers, value, mask, *rest, **options):
        _touch(builder, pointers, mask, _launch.writes)
        return store(builder, pointers, value, mask, *rest, **options)

    def multiple_of(value, unit):
        require(not (value.handle.data % unit).any(), "an address is less aligned than its kernel says")
        return value

    def patch_with_check(language, scope):
        patch_core(language, scope)
        scope.set_attr(language, "multiple_of", multiple_of)

    InterpreterBuilder.create_masked_load = checked_load
    InterpreterBuilder.create_masked_store = checked_store
    interpreter._patch_lang_core = patch_with_check
    InterpretedFunction.run = _run
