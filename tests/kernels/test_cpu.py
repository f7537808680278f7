"""Numba's kernels on other machines than this one. test_twins.py checks their arithmetic."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from skimrank_kernels import TORCH, ops_for

numba = pytest.importorskip("numba")

pytestmark = pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="for Linux with no GPU")
CPU = torch.device("cpu")


def test_they_are_the_default_wherever_numba_can_compile(monkeypatch):
    assert [ops_for(CPU, dtype) is TORCH for dtype in (torch.float32, torch.bfloat16, torch.float16)] == [0, 0, 1]
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    assert ops_for(CPU, torch.float32) is TORCH
    monkeypatch.undo()
    monkeypatch.setitem(sys.modules, "numba", None)
    assert ops_for(CPU, torch.float32) is TORCH


def test_with_narrow_registers_many_threads_and_nowhere_to_cache():
    machine = {"ATEN_CPU_CAPABILITY": "default", "NUMBA_CPU_NAME": "generic", "OMP_NUM_THREADS": "5"}
    machine |= {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": "", "MKL_DYNAMIC": "0"}
    command = [sys.executable, "-m", "pytest", "-q", "-k", "numba"]
    command += [Path(__file__).with_name(name) for name in ("test_twins.py", "test_rounding.py")]
    ran = subprocess.run(command, env=os.environ | machine, stdout=subprocess.PIPE, text=True)
    assert (ran.returncode, "skipped" in ran.stdout) == (0, False), ran.stdout
