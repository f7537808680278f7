"""Two simulated CUDA cards, on which the unmodified engine runs. `pytest --card h100` installs them.

Tensors lie in host memory that is tagged with a card, so values are real and Triton's interpreter can follow
addresses. Work runs at once, but is checked as if it were queued: `objections` lists what a real card might get wrong.
It says nothing about speed, and it does not model the allocator's reuse of memory, cuBLAS's numerics or threads within
a kernel.
"""

import os
from pathlib import Path

CAPABILITIES = {"h100": (9, 0), "a6000": (8, 6)}


def install(name):
    """It cannot be undone, so the process is the card's from here on. Child processes that import torch get one too."""
    site = str(Path(__file__).parent / "site")
    path = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))
    os.environ.update(SIMULATED_CARD=name, PYTHONPATH=path, TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")

    from . import interpreter, kernels, operations, runtime

    runtime.install(name, CAPABILITIES[name])
    interpreter.install()
    kernels.install()
    operations.install()
