"""Stock vLLM on the same cached visual tokens, which it is sent with every request. It has only a wall clock."""

from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from skimrank_engine.base.extras import require
from skimrank_engine.errors import SkimrankError
from skimrank_engine.runtime.interface import Pair

from ..stock_vllm import Prompt, StockVllm
from .job import Job, pair_length
from .rows import Row
from .timing import clocked, release_memory


def time_stock_vllm(job: Job, row: Row) -> None:
    require("vllm", "vllm")
    profile = job.profile
    if profile.files.read_json("config.json")["model_type"] != "qwen3_vl" or profile.adapter_files or profile.cuts:
        raise SkimrankError("this row needs a Qwen3-VL with no adapter and no max_length")
    # Like skimrank, vLLM has seen every document before the clock starts.
    every = {pair.window.key: pair._replace(prompt=job.warm_up[0].prompt) for pairs in job.timed for pair in pairs}
    requests = [list(every.values()), *job.timed]
    longest = max(pair_length(pair) for pairs in requests for pair in pairs) + 1
    engine = profile.files.folder, job.placement.dtype_name, longest
    release_memory(job.placement)
    with TemporaryDirectory(dir=job.plan.work_dir) as folder, ProcessPoolExecutor(1, get_context("spawn")) as process:
        torch.save([[stock_prompt(job, pair) for pair in pairs] for pairs in requests], path := Path(folder, "prompts"))
        _, *outcomes = process.submit(_score_requests, path, engine, job.plan.vllm_options).result()
    row.set_cost(job.cost, job.lengths, job.workload.pairs)
    row.set_wall([seconds for _, seconds in outcomes], job.workload.pairs)
    row.cache = "keys and values" if job.has_prefixes else "visual tokens"
    job.judge(row, [logits for logits, _ in outcomes])


def _score_requests(
    path: Path, arguments: tuple[Path, str, int], options: Mapping[str, Any]
) -> list[tuple[list[float], float]]:
    """In a process of its own, which vLLM is free to change."""
    with closing(StockVllm(*arguments, **options)) as engine:
        return [clocked(partial(engine.score, prompts)) for prompts in torch.load(path, weights_only=True)]


def stock_prompt(job: Job, pair: Pair) -> Prompt:
    """vLLM expands an image's pad itself, so each run of pads becomes one."""
    ids = np.concatenate([pair.prompt.head.ids, pair.window.ids, pair.prompt.tail.ids])
    pad = ids == job.prompter.image_token
    sheets = zip(pair.features, pair.window.sheets, strict=True)
    images = [(entry.values, *job.windower.tiles(sheet)[1:3]) for entry, sheet in sheets]
    return ids[~(pad & np.roll(pad, 1))].tolist(), images
