"""PyTorch's OpenMP threads. They spin between operations, so a second pool would fight them for the cores."""

import ctypes

import torch

# GOMP_parallel(function, data, threads, flags) is what GCC emits for `#pragma omp parallel`.
parallel_region = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
if parallel_region:
    parallel_region.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
    parallel_region.restype = None
