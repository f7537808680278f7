"""What the steps share. A fault ends their process, so whatever is costly is also kept in the work folder."""

import pickle
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from skimrank_engine.base.devices import Placement, choose_placement
from skimrank_engine.errors import SkimrankError
from skimrank_engine.models.profile import Profile, load_profile
from skimrank_engine.settings import Settings

from ..random_model import SHAPES
from ..speed.checkpoints import random_checkpoint
from ..speed.timing import in_own_thread
from .steps import Options

# The reference knows these families' prompts and pixel statistics.
_FAMILIES = {"qwen3_vl": "Qwen3-VL", "idefics3": "SmolVLM"}


class Session:
    def __init__(self, options: Options) -> None:
        assert options.work_dir
        self.options = options
        self.work_dir = options.work_dir
        self.placement = choose_placement(options.device, options.dtype)
        if not self.placement.on_gpu and options.device is None:
            raise SkimrankError("torch finds no CUDA device; `--device cpu` checks what a CPU has")
        self.model = options.model or ("qwen3-vl-2b" if self.placement.on_gpu else "tiny")
        self.is_random = self.model in SHAPES
        if not self.is_random and not Path(self.model).expanduser().is_dir():
            raise SkimrankError(f"model {self.model!r} is not a folder, nor one of {', '.join(SHAPES)}")
        self.config = SHAPES[self.model] if self.is_random else self.profile.files.read_json("config.json")
        if self.config["model_type"] not in _FAMILIES:
            raise SkimrankError(f"{self.model}: the check takes {' or '.join(_FAMILIES.values())}")

    @cached_property
    def checkpoint(self) -> Path:
        if not self.is_random:
            return Path(self.model).expanduser()
        return in_own_thread(self.placement, lambda: random_checkpoint(self.model, self.work_dir, self.placement))

    @cached_property
    def profile(self) -> Profile:
        return load_profile(Settings(self.checkpoint))

    @property
    def dtypes(self) -> list[torch.dtype]:
        """The one that is in use comes first."""
        return list(dict.fromkeys([self.placement.dtype, torch.bfloat16, torch.float16, torch.float32]))

    def placed(self, dtype: torch.dtype) -> Placement:
        return Placement(self.placement.device, dtype)

    def lacks(self, dtype: torch.dtype, fp8: bool = False) -> str | None:
        """Why this device cannot compute in that way. A CPU can round to anything."""
        if not self.placement.on_gpu:
            return None
        capability = torch.cuda.get_device_capability(self.placement.device)
        if fp8 and capability < (8, 9):
            return "FP8 needs an Ada or Hopper GPU, or newer"
        if dtype == torch.bfloat16 and capability < (8, 0):
            return "bfloat16 needs an Ampere GPU, or newer"
        return None

    def settings(self, **changes: Any) -> Settings:
        usual = Settings(self.checkpoint, device=str(self.placement.device), dtype=self.options.dtype, progress=False)
        return replace(usual, **changes)

    def keep(self, name: str, value: object) -> None:
        (self.work_dir / f"{name}.pickle").write_bytes(pickle.dumps(value))

    def kept(self, name: str) -> Any:
        """None if the step that keeps it did not finish."""
        path = self.work_dir / f"{name}.pickle"
        return pickle.loads(path.read_bytes()) if path.exists() else None
