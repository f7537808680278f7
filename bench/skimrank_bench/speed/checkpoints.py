"""Random weights at a model's true shape, so that the benchmark needs no download."""

from pathlib import Path

from skimrank_engine.base.devices import Placement
from skimrank_engine.base.hashing import digest
from skimrank_engine.errors import SkimrankError
from skimrank_engine.settings import DEFAULT_MODEL

from ..random_model import SHAPES, make_sensitive, random_model
from .plan import SMALL_MODEL

_SHAPE_OF = {
    DEFAULT_MODEL: "qwen3-vl-2b",
    SMALL_MODEL: "smolvlm-256m",
    "jinaai/jina-reranker-m0": "jina-reranker-m0",
    "Qwen/Qwen3-Reranker-0.6B": "qwen3-reranker-0.6b",
}


def random_checkpoint(model: str, work_dir: Path, placement: Placement) -> Path:
    """One that an earlier run left in `work_dir` is used again."""
    if (name := _SHAPE_OF.get(model, model)) not in SHAPES:
        raise SkimrankError(f"{model}: random weights come in the shapes of {', '.join([*_SHAPE_OF, *SHAPES])}")
    folder = work_dir / f"{name}-{digest(SHAPES[name], placement.dtype_name)[:8]}"
    if not folder.exists():
        partial = folder.with_name(folder.name + ".partial")
        with placement.device:
            made = random_model(SHAPES[name], partial, placement.dtype)
        make_sensitive(made)
        made.save_pretrained(partial)
        partial.rename(folder)
    return folder
