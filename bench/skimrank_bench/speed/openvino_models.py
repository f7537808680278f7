"""transformers' decoder as OpenVINO models, which are converted once and kept in the work folder."""

import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from skimrank_engine.base.extras import require
from skimrank_engine.base.hashing import digest
from skimrank_engine.runtime.interface import Pair

from .cached_transformers import CachedTransformers
from .job import Job

Inputs: TypeAlias = tuple[Tensor, ...]  # of `_LastStates`

_CALIBRATION_PAIRS = 8


def without_telemetry(module: str) -> Any:
    """OpenVINO and NNCF report as they are imported. Both take a stub when their telemetry cannot be imported."""
    require("openvino", module)
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return import_module(module)


def decoder_inputs(whole: CachedTransformers, pairs: Sequence[Pair]) -> Inputs:
    """The embeddings and rotary tables are made here, and so are left out of the forward time."""
    inputs, last = whole.collate(pairs)
    x = inputs["inputs_embeds"]
    positions = inputs.get("position_ids", torch.arange(x.shape[1])[None])
    deepstack = [
        torch.zeros_like(x).masked_scatter_(inputs["visual_pos_masks"][..., None], features)
        for features in inputs.get("deepstack_visual_embeds", ())
    ]
    return x, last, *whole.decoder.rotary_emb(x, positions), *deepstack


def converted(job: Job, system: str, whole: CachedTransformers) -> Path:
    """The file of a row's model."""
    openvino = without_telemetry("openvino")
    example = decoder_inputs(whole, job.warm_up[:2])
    key = job.decoder_key, len(example), version("openvino")
    plain = _kept(job, "openvino", key, lambda: _convert(whole, example))
    if system == "openvino":
        return plain
    nncf = without_telemetry("nncf")
    model = openvino.Core().read_model(plain)
    if system == "openvino-int8":
        mode = nncf.CompressWeightsMode.INT8_SYM
        return _kept(job, system, (key, version("nncf")), lambda: nncf.compress_weights(model, mode=mode))
    pairs = job.warm_up[:_CALIBRATION_PAIRS]

    def quantise() -> Any:
        samples = nncf.Dataset([[tensor.numpy() for tensor in decoder_inputs(whole, [pair])] for pair in pairs])
        return nncf.quantize(model, samples, model_type=nncf.ModelType.TRANSFORMER, subset_size=len(pairs))

    calibration = [(pair.prompt.head.key, pair.window.key, pair.prompt.tail.key) for pair in pairs]
    return _kept(job, system, (key, version("nncf"), calibration), quantise)


def _kept(job: Job, system: str, key: object, make: Callable[[], Any]) -> Path:
    folder = Path(str(job.plan.work_dir), f"{system}-{digest(key)[:8]}")
    if not folder.exists():
        partial = folder.with_name(folder.name + ".partial")
        without_telemetry("openvino").save_model(make(), partial / "decoder.xml", compress_to_fp16=False)
        partial.rename(folder)
    return folder / "decoder.xml"


def _convert(whole: CachedTransformers, example: Inputs) -> Any:
    # Only the counts of pairs and tokens vary.
    shapes = [[-1, -1, tensor.shape[2]] if tensor.ndim == 3 else [-1] for tensor in example]
    with warnings.catch_warnings(action="ignore"):  # tracing warns of each test of a shape
        model = without_telemetry("openvino").convert_model(_LastStates(whole.decoder).eval(), example_input=example)
    model.reshape(dict(enumerate(shapes)))
    return model


class _LastStates(nn.Module):
    """Padding is on the right, so attention is causal and needs no mask."""

    def __init__(self, decoder: Any) -> None:
        super().__init__()
        self.layers = decoder.layers
        self.norm = decoder.norm

    def forward(self, x: Tensor, last: Tensor, cosines: Tensor, sines: Tensor, *deepstack: Tensor) -> Any:
        for index, layer in enumerate(self.layers):
            x = layer(x, attention_mask=None, position_embeddings=(cosines, sines))
            if index < len(deepstack):
                x = x + deepstack[index]
        return self.norm(x.flatten(0, 1).index_select(0, last))
