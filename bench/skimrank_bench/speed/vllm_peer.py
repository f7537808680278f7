"""Stock vLLM on the same cached visual tokens, which it is sent with every request. It has only a wall clock."""

from contextlib import closing
from functools import partial

import numpy as np
from torch import Tensor

from skimrank_engine.backends.interface import Pair
from skimrank_engine.errors import SkimrankError
from skimrank_engine.extras import require

from .job import Job, pair_length
from .rows import Row
from .timing import clocked


def time_stock_vllm(job: Job, row: Row) -> None:
    require("vllm", "vllm")
    if job.profile.page.tile or job.profile.adapter_files or job.profile.cuts:
        raise SkimrankError("this row needs a Qwen3-VL with no adapter and no max_length")
    from ..stock_vllm import StockVllm

    warm_up, *timed = ([stock_prompt(job, pair) for pair in pairs] for pairs in (job.warm_up, *job.timed))
    longest = max(*job.lengths, *map(pair_length, job.warm_up)) + 1
    folder, dtype = job.profile.files.folder, job.placement.dtype_name
    with closing(StockVllm(folder, dtype, longest, **job.plan.vllm_options)) as engine:
        engine.score(warm_up)
        outcomes = [clocked(partial(engine.score, prompts)) for prompts in timed]
    row.set_cost(job.cost, job.lengths, job.workload.pairs)
    row.set_wall([seconds for _, seconds in outcomes], job.workload.pairs)
    row.set_difference(outcomes[-1][0], job.reference)


def stock_prompt(job: Job, pair: Pair) -> tuple[list[int], list[tuple[Tensor, int, int]]]:
    """vLLM expands an image's pad itself, so each run of pads becomes one."""
    ids = np.concatenate([pair.prompt.head, pair.window.ids, pair.prompt.tail])
    pad = ids == job.prompter.image_token
    sheets = zip(pair.features, pair.window.sheets.values(), strict=True)
    images = [(entry.values, *job.windower.tiles(sheet)[1:]) for entry, sheet in sheets]
    return ids[~(pad & np.roll(pad, 1))].tolist(), images
