"""OpenVINO on a CPU: the decoder on cached visual tokens, with as many threads as torch has."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from skimrank_engine.errors import SkimrankError
from skimrank_engine.runtime.interface import Pair

from .cached_transformers import CachedTransformers, set_visual_cache
from .job import Job, pair_length
from .openvino_models import Inputs, converted, decoder_inputs, without_telemetry
from .padded import Runner
from .rows import Row
from .timing import Stopwatch, peak_memory

_PRECISIONS = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: "f32"}
# One batch at a time on all the threads, or several at once.
_HINTS = ("LATENCY", "THROUGHPUT")


def time_openvino(job: Job, row: Row) -> None:
    if job.placement.on_gpu:
        raise SkimrankError("this row is for a CPU")
    without_telemetry("openvino")
    whole = CachedTransformers(job, dtype=torch.float32)
    path = converted(job, row.system, whole)
    del whole.decoder.layers  # what is left makes the inputs
    if row.system not in job.hints:
        job.hints[row.system] = min(_HINTS, key=lambda hint: _trial_seconds(job, OpenVino(job, whole, path, hint)))
    with peak_memory(job.placement) as peak:
        peer = OpenVino(job, whole, path, job.hints[row.system])
        job.judge(row, Runner(job, peer).measure(row, job.warm_up, job.timed))
        row.peak_bytes = peak()
    row.batches_at_once = peer.batches_at_once
    set_visual_cache(job, row)


def _trial_seconds(job: Job, peer: "OpenVino") -> float:
    """The first run is a warm-up."""
    watches = [Stopwatch(job.placement) for _ in range(2)]
    for watch in watches:
        Runner(job, peer).score(job.warm_up, min(job.plan.batch_sizes, default=1), watch)
    return watches[-1].seconds()


class OpenVino:
    length = staticmethod(pair_length)

    def __init__(self, job: Job, whole: CachedTransformers, path: Path, hint: str) -> None:
        self.cost = job.cost
        self._whole = whole
        shape = job.cost.shape
        options = {
            "PERFORMANCE_HINT": hint,
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "INFERENCE_PRECISION_HINT": _PRECISIONS[job.placement.dtype],
            # For int8 weights. A wider group is faster, but one that does not divide a row turns quantising off.
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": math.gcd(shape.hidden, shape.mlp, shape.heads * shape.head_dim),
            "CACHE_DIR": path.with_name("compiled"),
        }
        openvino = without_telemetry("openvino")
        model = openvino.Core().compile_model(path, "CPU", {name: str(value) for name, value in options.items()})
        self._queue = openvino.AsyncInferQueue(model)
        self.batches_at_once = len(self._queue)

    def collate(self, pairs: Sequence[Pair]) -> Inputs:
        return decoder_inputs(self._whole, pairs)

    def forward(self, batches: Sequence[Inputs]) -> list[Tensor]:
        states = {}
        self._queue.set_callback(lambda request, index: states.update({index: request.output_tensors[0].data.copy()}))
        for index, batch in enumerate(batches):
            self._queue.start_async([tensor.numpy() for tensor in batch], index, share_inputs=True)
        self._queue.wait_all()
        return [self._whole.logits(torch.from_numpy(states[index])) for index in range(len(batches))]
