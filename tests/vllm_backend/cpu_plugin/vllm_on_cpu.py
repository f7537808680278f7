"""For tests only: lets vLLM's official CUDA wheel run on a CPU, by supplying the few C++ operations that it lacks.

Its scheduler, model runner, layers and LoRA are untouched. The cache is laid out as the GPU backends lay it out.
"""

from importlib.metadata import version

NEW = not version("vllm").startswith("0.26")


def platform():
    """Later versions read VLLM_TARGET_DEVICE instead."""
    return None if NEW else "vllm.platforms.cpu.CpuPlatform"


def register():
    import torch
    import vllm.v1.attention.backends.cpu_attn as attention
    from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding

    import skimrank_kernels
    from skimrank_engine.runtime.vllm import feeder

    torch.ops._C.init_cpu_memory_env = lambda nodes: None
    torch.ops._C.silu_and_mul = None  # looked up, but never called on x86
    RotaryEmbedding.forward_cpu = RotaryEmbedding.forward_native
    attention.ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    attention.ops.cpu_attn_reshape_and_cache = write
    attention.ops.cpu_attention_with_kv_cache = attend
    # skimrank then takes its GPU path, with its kernels in Triton's interpreter.
    feeder.PLAIN_CACHES.add("CPU_ATTN")
    feeder.ops_for = lambda *_: skimrank_kernels.TRITON


def pages(key_cache):
    """vLLM passes the first half of each page. This is all of it, as [blocks, heads, block, key and value]."""
    blocks, heads, block, dim = key_cache.shape
    return key_cache.as_strided((blocks, heads, block, 2 * dim), (*key_cache.stride()[:2], 2 * dim, 1))


def write(key, value, key_cache, value_cache, slot_mapping, *_, **__):
    import torch

    cache, rows = pages(key_cache), (slot_mapping[: len(key)] >= 0).nonzero()[:, 0]
    slots = slot_mapping[rows]
    cache[slots // cache.shape[2], :, slots % cache.shape[2]] = torch.cat([key, value], dim=2)[rows]


def attend(*, query, key_cache, output, query_start_loc, seq_lens, scale, block_table, **_):
    import torch

    cache, bounds = pages(key_cache), query_start_loc.tolist()
    for first, end, length, blocks in zip(bounds, bounds[1:], seq_lens.tolist(), block_table, strict=False):
        used = blocks[: -(-length // cache.shape[2])].long()
        keys, values = cache[used].transpose(0, 1).flatten(1, 2)[:, :length].chunk(2, dim=2)
        visible = torch.ones(end - first, length, dtype=torch.bool).tril(length - (end - first))
        output[first:end] = torch.nn.functional.scaled_dot_product_attention(
            query[first:end].transpose(0, 1), keys, values, visible, scale=scale, enable_gqa=True
        ).transpose(0, 1)
