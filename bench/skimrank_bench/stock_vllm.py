"""Stock vLLM on cached visual tokens, in its fastest set-up: the engine in this process, and nothing hashed."""

import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from skimrank_engine.base.extras import require
from skimrank_engine.runtime.vllm.arguments import PRIVATE_ENVIRONMENT
from skimrank_engine.runtime.vllm.rendezvous import meet_in_a_file

Image = tuple[Tensor, int, int]  # features [mergers, tokens, hidden], and the rows and columns of visual tokens
Prompt = tuple[Sequence[int], Sequence[Image]]  # token ids, with one image pad an image

_MOST_IMAGES = 64


class StockVllm:
    """vLLM changes the process that imports it, so give this class a process of its own."""

    def __init__(self, model_folder: str | Path, dtype: str, max_length: int, **engine_arguments: Any) -> None:
        require("vllm", "vllm")
        os.environ.update(PRIVATE_ENVIRONMENT, VLLM_ENABLE_V1_MULTIPROCESSING="0")
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
        os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
        from vllm import LLM, PoolingParams

        self._scratch = TemporaryDirectory(prefix="skimrank-")
        meet_in_a_file(Path(self._scratch.name))
        arguments = {
            "runner": "pooling",
            "hf_overrides": {
                "architectures": ["Qwen3VLForSequenceClassification"],
                "classifier_from_token": ["no", "yes"],
                "is_original_qwen3_reranker": True,
            },
            "enable_mm_embeds": True,
            "enable_prefix_caching": True,
            "limit_mm_per_prompt": {"image": _MOST_IMAGES, "video": 0},
            "skip_mm_profiling": True,
            "mm_processor_cache_gb": 0,
            "max_num_batched_tokens": max(16_384, max_length),
            "gpu_memory_utilization": 0.4,
        }
        self._llm = LLM(str(model_folder), dtype=dtype, max_model_len=max_length, **arguments | engine_arguments)
        self._params = PoolingParams(use_activation=False)
        self._merge = self._llm.model_config.hf_config.vision_config.spatial_merge_size
        self._prepared = WeakTensorKeyDictionary()

    def score(self, prompts: Sequence[Prompt]) -> list[float]:
        """Each prompt's yes-minus-no margin. A tensor is put in vLLM's layout once, so it must not change later."""
        requests = [self._request(*prompt) for prompt in prompts]
        outputs = self._llm.classify(requests, pooling_params=self._params, use_tqdm=False)
        return [output.outputs.probs[0] for output in outputs]

    def close(self) -> None:
        self._llm.llm_engine.engine_core.shutdown()
        self._scratch.cleanup()

    def _request(self, ids: Sequence[int], images: Sequence[Image]) -> dict[str, Any]:
        request: dict[str, Any] = {"prompt_token_ids": list(ids)}
        if images:
            names, rows = zip(*(self._prepare(features) for features, _, _ in images), strict=True)
            grids = torch.tensor([(1, self._merge * height, self._merge * width) for _, height, width in images])
            image = {"image_embeds": torch.cat(rows) if len(rows) > 1 else rows[0], "image_grid_thw": grids}
            request |= {"multi_modal_data": {"image": image}, "multi_modal_uuids": {"image": list(names)}}
        return request

    def _prepare(self, features: Tensor) -> tuple[str, Tensor]:
        """A name that spares vLLM hashing the tensor, and its rows [tokens, mergers * hidden]."""
        if features not in self._prepared:
            self._prepared[features] = uuid.uuid4().hex, torch.cat(features.unbind(), dim=1).cpu()
        prepared: tuple[str, Tensor] = self._prepared[features]
        return prepared
