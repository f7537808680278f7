"""Prints how many variants of the kernels Triton would have compiled after warm-up, and after varied requests."""

import sys
from pathlib import Path

import torch
import triton
from compile_ahead import pretend_card

sys.path.append(str(Path(__file__).parents[1]))

from files import noise
from skimrank import Reranker
from skimrank_engine.models import decoder, vision
from skimrank_engine.scoring.readout import FastSetting, Readout
from skimrank_kernels import TRITON

variants = set()
pretend_card(86, lambda kernel: None)
triton.JITFunction._do_compile = lambda self, key, *_: variants.add((self.__name__, key))
decoder.ops_for = vision.ops_for = lambda *_: TRITON
torch.cuda.get_device_capability = lambda _: (8, 6)
# No kernel runs, so their outputs must start out finite.
torch.empty, torch.empty_like, torch.Tensor.new_empty = torch.zeros, torch.zeros_like, torch.Tensor.new_zeros

with Reranker(sys.argv[1], device="cpu", dtype="bfloat16", int8=sys.argv[2] == "int8") as reranker:
    readouts = reranker.engine.readouts
    setting = FastSetting("document-first", 3, 0.5)
    readouts.save(Readout(setting, torch.zeros(2, 64), 0.0, 1.0, readouts.fitted_on(None), 1.0, 0.0))
    reranker.warm_up("cascade")
    warmed = len(variants)
    documents = ["a", "word " * 700, noise(64, 64), noise(700, 900), [noise(96, 32), "odd"], "b c"]
    for count in range(1, len(documents) + 1):
        for mode in ("exact", "fast"):
            reranker.rank("why? " * count**2, documents[:count], mode=mode)
print([warmed, len(variants)])
