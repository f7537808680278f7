"""What a figure was measured on."""

import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import psutil
import torch

from skimrank_engine.base.devices import Placement

_PACKAGES = (
    "skimrank",
    "torch",
    "triton",
    "numba",
    "transformers",
    "vllm",
    "openvino",
    "nncf",
    "sentence-transformers",
    "bm25s",
    "ir-measures",
)


def describe_machine(placement: Placement) -> dict[str, Any]:
    processor = platform.processor()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    cpu = f"{processor}, {torch.get_num_threads()} threads"
    versions = {"python": platform.python_version(), "cuda": torch.version.cuda}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return {
        "device": torch.cuda.get_device_name(placement.device) if placement.on_gpu else cpu,
        "dtype": placement.dtype_name,
        "cpu": cpu,
        "memory_bytes": psutil.virtual_memory().total,
        "gpu_memory_bytes": torch.cuda.mem_get_info(placement.device)[1] if placement.on_gpu else None,
        "system": platform.platform(),
        "versions": versions,
    }
