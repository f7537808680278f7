"""The arguments of sentence-transformers' `CrossEncoder`, as `Reranker`'s settings."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

from skimrank_engine.errors import SkimrankError, blame
from skimrank_engine.settings import Settings

from .arguments import refuse_unknown

_FORMER_NAMES = {
    "model_name": "model_name_or_path",
    "automodel_args": "model_kwargs",
    "tokenizer_args": "processor_kwargs",
    "tokenizer_kwargs": "processor_kwargs",
    "config_args": "config_kwargs",
    "cache_dir": "cache_folder",
    "default_activation_function": "activation_fn",
}
# No remote code is ever run, nothing is padded, and the kernels are skimrank's own.
_WITHOUT_EFFECT = (
    "trust_remote_code",
    "model_card_data",
    "use_kernels",
    "kernel_config",
    "keep_in_fp32_modules",
    "attn_implementation",
    "low_cpu_mem_usage",
    "use_safetensors",
    "padding_side",
    "use_fast",
)
_SYNONYMS = {"torch_dtype": "dtype", "device_map": "device", "model_max_length": "max_length"}
_DEFAULTS = {"dtype": "auto", "device": "auto", "backend": "torch", "num_labels": 1}
_HUB_ARGUMENTS = ("cache_folder", "local_files_only", "token")


def renamed(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {_FORMER_NAMES.get(name, name): value for name, value in arguments.items()}


def settings_of(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """What cannot be honoured is refused, unless it would change nothing."""
    given = dict(arguments)
    for group in ("model_kwargs", "processor_kwargs", "config_kwargs"):
        given |= {_SYNONYMS.get(name, name): value for name, value in (given.pop(group, None) or {}).items()}
    given = {
        name: value
        for name, value in given.items()
        if value is not None and name not in _WITHOUT_EFFECT and value != _DEFAULTS.get(name)
    }
    if "num_labels" in given:
        raise SkimrankError("num_labels must be 1: a reranker gives one score a pair")
    refuse_unknown(given, [*(field.name for field in fields(Settings)), "limits", *_HUB_ARGUMENTS])
    return given


def located(model: str | Path, settings: dict[str, Any]) -> str | Path:
    """Takes the hub's arguments out of `settings`. With any, the model is the folder that the hub's client gives."""
    cache, offline, token = (settings.pop(name, None) for name in _HUB_ARGUMENTS)
    if Path(model).expanduser().is_dir() or not (cache or offline or isinstance(token, str)):
        return model
    with blame(model, Exception):  # the client passes on its HTTP library's errors as well as its own
        return snapshot_download(
            str(model),
            revision=settings.pop("revision", None),
            cache_dir=cache,
            local_files_only=bool(offline),
            token=token,
            # Asked for no file, it does not call a cache incomplete for lacking one that skimrank never reads.
            allow_patterns=[] if offline else ["*.json", "*.jinja", "*.safetensors"],
        )
