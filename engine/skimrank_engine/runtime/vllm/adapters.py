"""Adapters that a request may name, checked and rewritten for vLLM."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch.nn.functional as F
from safetensors.torch import save_file

from ...errors import SkimrankError, blame
from ...models.adapter import Adapter
from ...models.hub import Files
from ...models.model import Model
from ...models.profile import ADAPTER_RECORD, RECORDED_SETTINGS, Profile

_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # those that vLLM offers


def export_adapters(model: Model, named: Mapping[str, Any], folder: Path) -> tuple[dict[str | None, str], int]:
    """Their folders by name, and a rank that holds them all. The model's own adapter has the name None."""
    own = model.checkpoint.adapter
    adapters: dict[str | None, Adapter] = {None: own} if own else {}
    for name, place in named.items():
        with blame(f"adapter {name!r}", SkimrankError):
            files = Files(place if isinstance(place, Path) else str(place))
            _check_record(files, model.profile)
            adapters[name] = Adapter(files, model.checkpoint.locate)
            adapters[name].check_fits(model.checkpoint.shapes)
    folders = {name: str(folder / f"adapter-{index}") for index, name in enumerate(adapters)}
    prefix = model.description.decoder_prefix
    return folders, max(_export(adapter, prefix, Path(folders[name])) for name, adapter in adapters.items())


def _check_record(files: Files, profile: Profile) -> None:
    """Adapters on one engine share its prompts and its stored documents."""
    record = files.read_json(ADAPTER_RECORD) if files.has(ADAPTER_RECORD) else {}
    current = profile.recorded_settings
    for name in RECORDED_SETTINGS:
        value = current.get(name)
        if record.get(name) not in (None, value):
            raise SkimrankError(f"it was trained with {name}={record[name]!r}, and this reranker has {value!r}")


def _export(adapter: Adapter, prefix: str, folder: Path) -> int:
    """With one rank and a scale of one, since vLLM would silently ignore peft's per-module ranks and alphas."""
    if outside := [
        name for name in [*adapter.factors, *adapter.replacements] if not name.startswith(f"{prefix}.layers.")
    ]:
        raise SkimrankError(
            f"{adapter.files.name}: it changes {outside[0]}, but adapters on one engine may change only decoder layers"
        )
    widest = max((len(pair["A"]) for pair in adapter.factors.values()), default=0)
    if not 0 < widest <= _RANKS[-1]:
        raise SkimrankError(f"{adapter.files.name}: vLLM takes ranks from 1 to {_RANKS[-1]}, and this has {widest}")
    rank = next(rank for rank in _RANKS if rank >= widest)
    tensors = {}
    for name, pair in adapter.factors.items():
        module = name.removeprefix(prefix).removesuffix(".weight")
        spare = rank - len(pair["A"])
        tensors[f"base_model.model.model{module}.lora_A.weight"] = F.pad(pair["A"].float(), (0, 0, 0, spare))
        tensors[f"base_model.model.model{module}.lora_B.weight"] = F.pad(pair["B"].float(), (0, spare)).mul(
            adapter.scale(name)
        )
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    targets = sorted({name.split(".")[-2] for name in adapter.factors})
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return rank
