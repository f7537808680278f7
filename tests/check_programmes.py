"""Programmes for `bench check`'s worker process, which imports them by name."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from skimrank_bench.check.steps import Outcome, Step

# Extras, and dependencies that a bare machine with torch and transformers lacks.
NOT_NEEDED = ("bm25s", "fastapi", "ir_measures", "pypdfium2", "ray", "Stemmer", "uvicorn", "vllm", "webencodings")
NOT_NEEDED += ("nncf", "openvino")


def shrink(patch):
    """Triton's interpreter takes milliseconds a program, so twins stand in wherever a graph can capture them."""
    import skimrank_bench.speed.benchmark  # noqa: F401 - loads the modules that are patched
    import skimrank_engine.runtime.native  # noqa: F401
    from skimrank_kernels import TORCH, TRITON

    if not os.environ.get("SIMULATED_CARD"):
        return

    def attention(qkv, sequences, *rest, **options):
        return (TORCH if sequences.prefixes is None else TRITON).attention(qkv, sequences, *rest, **options)

    changes = {
        "TRITON": TORCH._replace(attention=attention, readout=TRITON.readout),
        "BUCKETS": (32, 128),
        "LONG_FROM": 100,
        "_GPU_ROWS": 16,
        "_BUS_BYTES": 1024,
    }
    for module in [module for name, module in sys.modules.items() if name.startswith("skimrank")]:
        for name in changes.keys() & vars(module).keys():
            patch(module, name, changes[name])


def shrunk(options):
    """The kernels' own steps are made first, so they still run Triton's."""
    sys.modules.update(dict.fromkeys(NOT_NEEDED))
    from simulated_card import records
    from skimrank_bench.check.programme import make_steps

    steps = make_steps(options)
    shrink(setattr)
    objections = records.objections
    return [*steps, Step("card", lambda: [Outcome("card", "failed" if objections else "noted", str(objections))])]


def scripted(options):
    """`--only` lists the steps, each as an action and a role."""

    def step(number, script):
        action, _, role = script.partition(" ")
        name = f"{number} {action}"
        needs = [f"{number - 1} {options.only[number - 1].split()[0]}"] if action == "follow" else []
        return Step(name, lambda: _act(name, action, options), role or "comparison", needs)

    return [step(number, script) for number, script in enumerate(options.only)]


def _act(name, action, options):
    print("a library's chatter")
    if action == "raise":
        raise RuntimeError(f"CUDA error in {Path.home()}/my models/x.py, {options.work_dir} and /srv/alice/y.so\x1b[2J")
    if action == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if action == "hang":
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        yield Outcome(name, "noted", "", {"process": os.getpid(), "child": child.pid})
        time.sleep(600)
    status = {"differ": "failed", "miss": "missed"}.get(action, "passed")
    yield Outcome(name, status, "", {"process": os.getpid(), "error": float("nan")})
