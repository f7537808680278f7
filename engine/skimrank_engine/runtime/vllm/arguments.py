"""How an engine is set up: vLLM's arguments, the model's configuration and the environment."""

import json
import os
from pathlib import Path
from typing import Any

import torch

from ...base.hashing import digest
from ...errors import SkimrankError, listed
from ...models.families import llama
from ...models.layer import tensor_names
from ...models.model import Model
from ...models.rotary import rope_parameters
from ...settings import Settings
from .messages import STAMP
from .plugin import ARCHITECTURE, INTERNALS

# vLLM otherwise reports usage, and looks for this machine's address by opening a socket to a public one.
PRIVATE_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}

# Right scores depend on these.
_FIXED = {
    "runner": "pooling",
    "skip_tokenizer_init": True,
    "load_format": ARCHITECTURE.lower(),
    "worker_extension_cls": f"{INTERNALS}.WorkerCalls",
    "enable_chunked_prefill": False,  # a readout pools several rows, which must share a step
    "pipeline_parallel_size": 1,
    "data_parallel_size": 1,
    "prefix_match_unit": None,
}
_ALSO_OURS = ("model", "dtype", "model_loader_extra_config", "kv_transfer_config", "enable_lora", "max_model_len")
_ADAPTERS_A_STEP = 8


def check(settings: Settings, model: Model) -> None:
    if model.description.parts.output_norms:
        raise SkimrankError(f"{settings.model}: the vLLM backend has no layers like this model's; use backend='native'")
    options = settings.vllm_options or {}
    if taken := [name for name in options if name in (*_FIXED, *_ALSO_OURS, "tensor_parallel_size")]:
        raise SkimrankError(f"vllm_options cannot set {listed(taken)}, which skimrank sets itself")
    if not isinstance(block := options.get("block_size", STAMP), int) or block % STAMP:
        raise SkimrankError(f"vllm_options: block_size must be a multiple of {STAMP}; got {block!r}")
    shape = model.description.decoder
    ranks = _ranks(settings)
    if shape.heads % ranks:
        raise SkimrankError(f"tensor_parallel_size must divide the model's {shape.heads} heads; got {ranks}")
    if model.placement.on_gpu and len(_gpus(settings, model)) < ranks:
        raise SkimrankError(
            f"tensor_parallel_size={ranks} needs that many GPUs, counting from {model.placement.device}"
        )


def environment(settings: Settings, model: Model) -> dict[str, str]:
    return {
        "VLLM_LOGGING_LEVEL": "ERROR",
        **os.environ,
        **PRIVATE_ENVIRONMENT,
        **({} if model.placement.on_gpu else {"VLLM_TARGET_DEVICE": "cpu"}),
        "CUDA_VISIBLE_DEVICES": ",".join(_gpus(settings, model)) if model.placement.on_gpu else "",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # the engine has a process of its own already
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
        "VLLM_USE_BREAKABLE_CUDAGRAPH": "0",  # it would capture the code that reads the store
    }


def engine_arguments(
    settings: Settings, model: Model, layers: range, budget: int, folder: Path, adapters: int = 0, rank: int = 0
) -> dict[str, Any]:
    """For an engine that runs in `folder`. With no `adapters` for requests to name, the model's own is merged."""
    longest = model.profile.pair_tokens + 1
    step_tokens = max(budget + budget // 8, longest)  # a batch's budget leaves out its heads
    arguments: dict[str, Any] = {
        "model": _write_config(model, len(layers), longest, folder),
        "model_loader_extra_config": _weights(model, layers, merge=not adapters),
        "kv_transfer_config": {
            "kv_connector": "StoreConnector",
            "kv_connector_module_path": INTERNALS,
            "kv_role": "kv_consumer",
        },
        "dtype": model.placement.dtype_name,
        "tensor_parallel_size": _ranks(settings),
        "enable_prefix_caching": True,
        "max_model_len": longest,
        "max_num_batched_tokens": step_tokens,
        "max_num_seqs": min(512, step_tokens),
        "disable_log_stats": True,
        "gpu_memory_utilization": settings.gpu_memory_utilization,
    }
    options = dict(settings.vllm_options or {})
    if settings.gpu_memory_utilization is None and "gpu_memory_utilization" not in options:
        # Nothing is generated, so the cache needs room for just the steps in flight. The share is then only checked.
        cache_bytes = (2 * step_tokens + 1024) * token_bytes(settings, model, len(layers))
        arguments |= {"kv_cache_memory_bytes": cache_bytes, "gpu_memory_utilization": 0.01}
    if adapters:
        # On a CPU, vLLM 0.26 gives a request with no adapter the one in the last slot, so that slot stays empty.
        slots = min(adapters, _ADAPTERS_A_STEP) if model.placement.on_gpu else adapters + 1
        arguments |= {"enable_lora": True, "max_lora_rank": rank, "max_loras": slots, "max_cpu_loras": adapters + 1}
    return arguments | options | _FIXED


def token_bytes(settings: Settings, model: Model, depth: int) -> int:
    """Of one token's keys and values, in each worker."""
    shape = model.description.decoder
    heads = max(shape.kv_heads // _ranks(settings), 1)
    return depth * 2 * heads * shape.head_dim * model.placement.dtype.itemsize


def require_visual_rope(rotary: object, visual_rope: dict[str, Any]) -> None:
    """vLLM ignores the rotary parameters that it does not know, and images would then get wrong positions."""
    for name, value in visual_rope.items():
        if getattr(rotary, name, None) != value:
            raise SkimrankError(f"this vLLM's Qwen3 layers ignore {name}; install a version from 0.26 to 0.36")


def _ranks(settings: Settings) -> int:
    return settings.tensor_parallel_size or 1


def _gpus(settings: Settings, model: Model) -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(index) for index in range(torch.cuda.device_count())]
    return names[model.placement.device.index :][: _ranks(settings)]


def _write_config(model: Model, depth: int, longest: int, folder: Path) -> str:
    description = model.description
    shape = description.decoder
    rope, visual_rope = _ropes(model)
    config = {
        "architectures": [ARCHITECTURE],
        "model_type": "qwen3",
        "num_hidden_layers": depth,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.mlp,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_dim,
        "vocab_size": model.checkpoint.shapes[description.embeddings][0],
        "max_position_embeddings": longest,
        "rms_norm_eps": description.eps,
        "dtype": model.placement.dtype_name,
        "attention_bias": description.parts.qkv_bias,
        "has_qk_norms": description.parts.qk_norm,
        "rope_parameters": rope,
        "visual_rope": visual_rope,
        "deepstack_levels": description.vision.taps - 1 if description.vision else 0,
    }
    # vLLM keys its compiled code by this name, so it is relative and the same at every start.
    name = f"model-{digest(config)}"
    (folder / name).mkdir(exist_ok=True)
    (folder / name / "config.json").write_text(json.dumps(config))
    return name


def _ropes(model: Model) -> tuple[dict[str, Any], dict[str, Any]]:
    """The rotary parameters of text, and those that place visual tokens on a grid."""
    config = model.profile.files.read_json("config.json")
    text = llama.DEFAULTS | config | config.get("text_config", {})
    rope = rope_parameters(text, ("default", "mrope", "llama3"))
    plain = rope if rope["rope_type"] == "llama3" else {"rope_type": "default", "rope_theta": rope["rope_theta"]}
    if not model.description.grid_positions:
        return plain, {}
    axes = list(model.description.rotary.axes)
    return plain, {"mrope_section": rope["mrope_section"], "mrope_interleaved": axes != sorted(axes)}


def _weights(model: Model, layers: range, merge: bool) -> dict[str, Any]:
    profile = model.profile
    prefix = f"{model.description.decoder_prefix}."
    tensors = {}  # from vLLM's name to the checkpoint's. Its layers count from the band's first.
    for source in tensor_names(model.description):
        kind, number, *rest = source.removeprefix(prefix).split(".")
        if kind != "layers":
            tensors[source.removeprefix(prefix)] = source
        elif int(number) in layers:
            tensors[".".join([kind, str(layers.index(int(number))), *rest])] = source
    return {
        "model": str(profile.files.folder.absolute()),
        "adapter": str(profile.adapter_files.folder.absolute()) if merge and profile.adapter_files else None,
        "tensors": tensors,
    }
