"""A peft LoRA adapter, read without peft so that it can be merged into the weights as they load."""

import math
import re
from collections.abc import Callable
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ..errors import SkimrankError, blame
from .hub import Files

ADAPTER_CONFIG = "adapter_config.json"

_FACTOR = re.compile(r"base_model\.model\.(?P<module>.+)\.lora_(?:(?P<side>[AB])\.weight|embedding_(?P<table>[AB]))")
# peft saves a head or the embeddings whole, if they were trained whole or have factors.
_WHOLE = re.compile(
    r"base_model\.model\.(?P<module>lm_head|score|(?:.+\.)?embed_tokens)(?:\.base_layer)?\.(?P<kind>weight|bias)"
)
# Each of these makes the adapter more than a low-rank sum on the original weights.
_UNSUPPORTED = ("use_dora", "use_qalora", "alora_invocation_tokens", "layer_replication", "target_parameters")
_PLAIN_INITS = (True, False, "gaussian", "eva", "orthogonal")


class Adapter:
    def __init__(self, files: Files, locate: Callable[[str], str]) -> None:
        """`locate` gives the checkpoint's name for a tensor as the adapter calls it."""
        self.files = files
        self._config = config = files.read_json(ADAPTER_CONFIG)
        unsupported = [option for option in _UNSUPPORTED if config.get(option)]
        if config.get("init_lora_weights", True) not in _PLAIN_INITS:
            unsupported.append(f"init_lora_weights={config['init_lora_weights']}")
        if config.get("peft_type") != "LORA" or unsupported:
            raise SkimrankError(
                f"{files.name}: only plain LoRA is supported, not {unsupported or config.get('peft_type')}"
            )
        (path,) = files.fetch(["adapter_model.safetensors"])
        with blame(path, OSError, SafetensorError):
            tensors = load_file(path)
        self.factors: dict[str, dict[str, Tensor]] = {}  # weight name -> A [rank, in] and B [out, rank]
        self.replacements: dict[str, Tensor] = {}
        self._modules: dict[str, str] = {}  # as the adapter's patterns know them
        for name, tensor in tensors.items():
            if match := _WHOLE.fullmatch(name):
                self.replacements[locate(f"{match['module']}.{match['kind']}")] = tensor
            elif (match := _FACTOR.fullmatch(name)) and tensor.ndim == 2:
                weight = locate(f"{match['module']}.weight")
                self._modules[weight] = match["module"]
                pair = self.factors.setdefault(weight, {})
                if match["side"]:
                    pair[match["side"]] = tensor
                else:  # a table's factors give its transpose
                    pair["B" if match["table"] == "A" else "A"] = tensor.T.contiguous()
            else:
                raise SkimrankError(f"{files.name}: {name} is not a LoRA factor of a linear layer")

    def check_fits(self, shapes: dict[str, list[int]]) -> None:
        misfits = [name for name, tensor in self.replacements.items() if shapes.get(name) != list(tensor.shape)]
        for name, pair in self.factors.items():
            if len(pair) != 2 or shapes.get(name) != [pair["B"].shape[0], pair["A"].shape[1]]:
                misfits.append(name)
        if misfits:
            raise SkimrankError(f"{self.files.name}: made for another model; it does not fit {misfits[0]}")

    def scale(self, name: str) -> float:
        module = self._modules[name]
        rank = len(self.factors[name]["A"])
        patterns: dict[str, Any] = self._config.get("alpha_pattern") or {}
        matching = (alpha for pattern, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", module))
        alpha = float(next(matching, self._config["lora_alpha"]))
        return alpha / (math.sqrt(rank) if self._config.get("use_rslora") else rank)

    def merged(self, name: str, weight: Tensor) -> Tensor:
        if not (pair := self.factors.get(name)):
            return weight
        down, up = (pair[side].to(weight.device).float() for side in "AB")
        return weight.float().addmm(up, down, alpha=self.scale(name))
