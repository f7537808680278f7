"""A text reranker by name: on our own decoder if that can run it, and otherwise in sentence-transformers."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch

from ...base.extras import require
from ...base.hashing import digest
from ...errors import SkimrankError, blame
from ...models.families import FAMILIES
from ...models.hub import Files
from ...models.hub_client import load_pretrained
from ...models.profile import load_profile
from ...models.prompts import Prompter
from ...scoring.pipeline import Pipeline
from ...settings import Dtype, Settings

_HEADS = ("ForSequenceClassification", "ForCausalLM")
_SAVED_AS = "config_sentence_transformers.json"


class TeacherModel:
    """It runs on the pipeline's device and in its dtype. Its weights are loaded when first needed."""

    def __init__(self, name: str, pipeline: Pipeline, batch: int) -> None:
        self._name = name
        self._batch = batch
        self._placement = placement = pipeline.model.placement
        self._limits = pipeline.corpus.limits
        # Each text is read for few queries, so nothing is worth keeping.
        self._settings = Settings(
            name,
            device=str(placement.device),
            dtype=cast(Dtype, placement.dtype_name),
            prefix_cache=False,
            gpu_cache_bytes=0,
            host_cache_bytes=0,
            progress=False,
        )
        with blame("teacher", SkimrankError):
            files = Files(name)
            self.is_native = self._runs_natively(files)
        folder = files.folder.resolve()
        # A hub snapshot is named for its commit. A local folder can be changed in place.
        changes = [] if files.commit else [path.stat().st_mtime_ns for path in sorted(folder.rglob("*"))]
        self.fingerprint = digest(str(folder), changes, placement.dtype_name, *(["native"] if self.is_native else []))

    def logits(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """Of each query and text."""
        if self.is_native:
            with blame(f"teacher {self._name}", SkimrankError):
                return self._native_logits(pairs)
        logits = self._cross_encoder.predict(
            list(pairs), batch_size=self._batch, activation_fn=torch.nn.Identity(), show_progress_bar=False
        )
        if not np.isfinite(logits).all():
            raise SkimrankError(f"teacher {self._name}: a score is not finite; try a wider dtype")
        return [float(logit) for logit in logits]

    def close(self) -> None:
        """Frees its weights, which `logits` would load again."""
        vars(self).pop("_cross_encoder", None)
        if pipeline := vars(self).pop("_pipeline", None):
            pipeline.close()

    def _runs_natively(self, files: Files) -> bool:
        config = files.read_json("config.json") if files.has("config.json") else {}
        is_jina = "JinaVLForRanking" in (config.get("architectures") or ())
        if not is_jina:
            check_has_head(files)
        if config.get("model_type") not in FAMILIES:
            return False
        try:
            Prompter(load_profile(self._settings))
        except SkimrankError:  # it has no template, say, and takes the pair as its tokenizer joins it
            if is_jina:
                raise
            return False
        return True

    def _native_logits(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        pipeline = self._pipeline
        by_query = defaultdict(list)
        for index, (query, _) in enumerate(pairs):
            by_query[query].append(index)
        logits = {}
        for query, indices in by_query.items():
            route, prompt = pipeline.router.choose(query, None, None)
            candidates = list(pipeline.corpus.inline([pairs[index][1] for index in indices]))
            for index, result in zip(indices, pipeline.scorer.score(route, prompt, candidates), strict=True):
                logits[index] = result.logit
        return [logits[index] for index in range(len(pairs))]

    @cached_property
    def _pipeline(self) -> Pipeline:
        return Pipeline(self._settings, self._limits)

    @cached_property
    def _cross_encoder(self) -> Any:
        require("train", "sentence_transformers")
        from sentence_transformers import CrossEncoder

        options = {"device": str(self._placement.device), "model_kwargs": {"dtype": self._placement.dtype}}
        with blame(f"teacher {self._name}", OSError, ValueError):
            model = load_pretrained(CrossEncoder, self._name, **options)
        if model.num_labels != 1:
            raise SkimrankError(f"teacher {self._name}: it gives {model.num_labels} scores a pair, not one")
        return model


def check_has_head(files: Files) -> None:
    """sentence-transformers would give any other model a random head, and its scores would be noise."""
    config = files.read_json("config.json") if files.has("config.json") else {}
    if any(name.endswith(_HEADS) for name in config.get("architectures") or ()):
        return
    if not files.has(_SAVED_AS) or files.read_json(_SAVED_AS).get("model_type") != "CrossEncoder":
        raise SkimrankError(f"{files.name}: not a cross encoder")
