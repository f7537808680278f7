"""What tells one model family from another."""

from dataclasses import dataclass
from typing import Any

from ..documents.geometry import PageFormat
from ..errors import SkimrankError
from ..settings import Order, TextAs
from .shape import DecoderShape


@dataclass(frozen=True)
class PromptStyle:
    """Templates may hold control tokens, `{instruction}` and `{query}`. What fills them is always plain text."""

    order: Order  # the one that the model was trained in
    frames: dict[Order, tuple[str, str]]  # what comes before the document, and after it
    instruction: str
    answers: tuple[str, str]  # yes, no
    # Text that borders the document can merge with its first or last token, so it is tokenised with the document.
    before_text: str
    before_image: str
    after_text: str
    empty: str
    question: bool = False  # the instruction is a question that places `{query}` itself


@dataclass(frozen=True)
class Rotary:
    frequencies: tuple[float, ...]  # head_dim / 2 of them
    axes: tuple[int, ...]  # which of (time, row, column) each frequency follows


@dataclass(frozen=True)
class VisionNames:
    patches: str
    positions: str
    blocks: str
    norms: tuple[str, str]
    qkv: tuple[str, ...]
    out: str
    mlp: tuple[str, str]


@dataclass(frozen=True)
class Merger:
    """Turns each square of patches into one visual token: a norm, then linear layers with GELU between them."""

    after_block: int
    norm: str
    linears: tuple[str, ...]
    bias: bool


@dataclass(frozen=True)
class VisionSpec:
    depth: int
    heads: int
    patch: int
    merge: int
    eps: float
    rotary: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]
    names: VisionNames
    mergers: tuple[Merger, ...]  # the token embedding first, then those added after decoder layers 0, 1, ...


@dataclass(frozen=True)
class Description:
    decoder: DecoderShape
    decoder_prefix: str
    eps: float
    qk_norm: bool
    rotary: Rotary
    tied: bool
    max_positions: int
    vision: VisionSpec
    image_markers: tuple[str, str, str]  # what opens an image, stands for a visual token, and closes it
    grid_positions: bool  # visual tokens take their row and column as positions
    prompt: PromptStyle
    page: PageFormat
    text_as: TextAs
    pair_tokens: int


def rope_parameters(text: dict[str, Any]) -> dict[str, Any]:
    """transformers 4 and 5 write these in different places."""
    rope = {"rope_theta": text.get("rope_theta"), **(text.get("rope_parameters") or text.get("rope_scaling") or {})}
    if (kind := rope.get("rope_type") or rope.get("type") or "default") not in ("default", "mrope"):
        raise SkimrankError(f"unsupported rotary scaling {kind!r}")
    return rope


def frequencies(theta: float, count: int) -> tuple[float, ...]:
    return tuple(theta ** (-index / count) for index in range(count))


def pixel_statistics(preprocessor: dict[str, Any]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    return tuple(preprocessor["image_mean"]), tuple(preprocessor["image_std"])
