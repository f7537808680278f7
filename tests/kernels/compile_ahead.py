"""Compiles each kernel for a card that is not there, through its real launcher, and prints what each needs.

It is a script because Triton cannot compile in a process that has TRITON_INTERPRET set.
"""

import json
import re
import sys
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from skimrank_kernels import TRITON
from skimrank_kernels.decode import Codebook, decode_triton
from skimrank_kernels.gated_product import gated_product_triton
from skimrank_kernels.int8_product import HOPPER, SMALL, int8_product_triton
from skimrank_kernels.round_rows import FP8, Rounding, ScaledRows, Step
from skimrank_kernels.scatter import Loads, scatter_triton
from skimrank_kernels.sequences import LONG_FROM, Prefix, Sequences, choose_tiling

# hidden, heads, KV heads, head_dim, MLP
DECODERS = {
    "qwen3-vl-2b": (2048, 16, 8, 128, 6144),
    "qwen3-vl-8b": (4096, 32, 8, 128, 12288),
    "smolvlm-256m": (576, 9, 3, 64, 1536),
    "qwen2.5-vl-7b": (3584, 28, 4, 128, 18944),
    "glm-4.1v-9b": (4096, 32, 2, 128, 13696),
}
TOWERS = {"qwen3-vl-2b": (16, 64), "qwen3-vl-8b": (16, 72), "smolvlm-256m": (12, 64)}


def pretend_card(arch, on_launch):
    target = GPUTarget("cuda", arch, 32)
    driver = SimpleNamespace(get_current_target=lambda: target, get_current_device=int, get_current_stream=int)
    triton.runtime.driver.set_active(driver)
    run = triton.JITFunction.run
    triton.JITFunction.run = lambda self, *a, **k: on_launch(run(self, *a, **k | {"warmup": True}))


def sequences(length, dtype, stored, quantised=True):
    tiling = choose_tiling(np.array([[0, length, 0, 0]]), torch.device("cuda"), dtype, stored)
    return Sequences(None, [] if stored else None, tiling, torch.zeros(1, 8, dtype=torch.int64), quantised)


def launch_all(model, dtype, arch):
    hidden, heads, kv_heads, dim, mlp = DECODERS[model]
    x, qkv = torch.zeros(2, hidden, dtype=dtype), torch.zeros(2, heads + 2 * kv_heads, dim, dtype=dtype)
    indices, weight = torch.zeros(2, 2, dtype=torch.int64), torch.zeros(2 * mlp, hidden, dtype=dtype)
    for length, *stored in ((1, False), (LONG_FROM, False), (1, True), (1, True, False)):
        TRITON.attention(qkv, sequences(length, dtype, *stored), kv_heads, qkv)
    for delta in (None, x):
        TRITON.add_norm(x, delta, x[0], 1e-6)
    TRITON.rotary(qkv, x.float(), kv_heads, x if "qwen3" in model else None, 1e-6)
    TRITON.swiglu(torch.zeros(2, 2 * mlp, dtype=dtype))
    TRITON.quantize(qkv[:, heads:], indices, x.to(torch.int8), x.float())
    TRITON.readout(x, x, indices, x.float(), 1e-6)
    basis = ScaledRows(torch.zeros(1, 256, dtype=torch.int8), torch.ones(1, 1))
    book = Codebook(basis, torch.zeros(1, 2, 5, kv_heads, dim, dtype=dtype))
    decode_triton(book, torch.zeros(2, 136, dtype=torch.uint8)[:, :128], indices, x.float())
    for like in (torch.int8, dtype):
        loads = Loads(
            [Prefix(torch.zeros(1, 2 * kv_heads, 1, dim, dtype=like), None)], [], torch.zeros(1, 5, dtype=torch.int64)
        )
        scatter_triton(torch.zeros(2, kv_heads, 16, 2 * dim, dtype=dtype), loads, 0)
    if model in TOWERS:
        heads, dim = TOWERS[model]
        qkv = torch.zeros(2, 3 * heads, dim, dtype=dtype)
        TRITON.rotary(qkv, x.float(), heads)
        for length in (1, LONG_FROM):
            TRITON.attention(qkv, sequences(length, dtype, False), heads, causal=False)
    if arch == 90 and dtype != torch.float32:
        gated_product_triton(x, weight, dtype)
        normed = TRITON.round_rows(x, Rounding(FP8, Step.RMS_NORM, torch.ones(hidden), 1e-6), x)
        gated_product_triton(normed, Rounding(FP8, Step.NONE, torch.ones(hidden)).empty_rows(2 * mlp), dtype)
        TRITON.round_rows(torch.zeros(2, mlp, dtype=dtype), Rounding(FP8, Step.NONE, torch.ones(mlp)))
    launch_int8(model, dtype, HOPPER if arch == 90 else SMALL)


def launch_int8(model, dtype, tile):
    def rows(step, width, count=2):
        x, ones = torch.zeros(2, width, dtype=dtype), torch.ones(width)
        rounding = Rounding(torch.int8, step, ones, 1e-6, ones if step == Step.GELU else None)
        TRITON.round_rows(x, rounding, x if step in (Step.RMS_NORM, Step.LAYER_NORM) else None)
        return rounding.empty_rows(count)

    hidden, *_, mlp = DECODERS[model]
    weight = rows(Step.RMS_NORM, hidden, 2 * mlp)
    int8_product_triton(weight, weight, None, dtype, gated=True, tile=tile)
    weight = rows(Step.NONE, mlp, hidden)
    int8_product_triton(weight, weight, torch.ones(hidden), dtype, tile=tile)
    if model in TOWERS:
        heads, dim = TOWERS[model]
        rows(Step.LAYER_NORM, heads * dim)
        rows(Step.GELU, 4304)  # the 8B's, which no block divides


def describe(kernel):
    needs = {"shared": kernel.metadata.shared, "threads": 32 * kernel.metadata.num_warps}
    ptx = kernel.asm["ptx"]
    needs["int8_tensor_cores"] = bool(re.search(r"mma\S*\.s32\.s8\.s8", ptx))
    print(json.dumps({"name": kernel.name, **needs, "byte_loads": ptx.count("ld.global.b8")}))


if __name__ == "__main__":
    arch, model, dtype = sys.argv[1:]
    pretend_card(int(arch), describe)
    launch_all(model, getattr(torch, dtype), int(arch))
