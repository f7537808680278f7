"""What tells one model family from another."""

from dataclasses import dataclass
from typing import Any

from ..documents.geometry import PageFormat
from ..errors import SkimrankError
from ..settings import Order, PromptName, TextAs
from .shape import DecoderShape


@dataclass(frozen=True)
class PromptStyle:
    """Templates may hold control tokens, `{instruction}` and `{query}`. What fills them is always plain text."""

    name: PromptName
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
    # The kernel pairs dimension j with j + head_dim / 2. Reordering q's and k's rows alike leaves attention the same.
    head_order: tuple[int, ...] | None = None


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
class Patching:
    patch: int
    merge: int  # patches along the side of a visual token
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class VisionSpec(Patching):
    """A tower that `vision.Tower` runs."""

    depth: int
    heads: int
    eps: float
    rotary: bool
    names: VisionNames
    mergers: tuple[Merger, ...]  # the token embedding first, then those added after decoder layers 0, 1, ...

    @property
    def taps(self) -> int:
        return len(self.mergers)

    @property
    def numbers(self) -> object:
        """What changes the output besides the weights."""
        return self.heads, self.eps, self.mean, self.std, [merger.after_block for merger in self.mergers]


@dataclass(frozen=True)
class LibraryVision(Patching):
    """A tower that transformers runs."""

    implementation: str
    config: dict[str, Any]
    taps: int = 1

    @property
    def numbers(self) -> object:
        return self.config, self.mean, self.std


@dataclass(frozen=True)
class LayerParts:
    qk_norm: bool = False
    qkv_bias: bool = False
    fused_gate_up: bool = False
    output_norms: bool = False  # on the attention's and the MLP's outputs, before each is added


@dataclass(frozen=True)
class Description:
    decoder: DecoderShape
    decoder_prefix: str
    eps: float
    parts: LayerParts
    rotary: Rotary
    tied: bool
    max_positions: int
    vision: VisionSpec | LibraryVision
    image_markers: tuple[str, str, str]  # what opens an image, stands for a visual token, and closes it
    grid_positions: bool  # visual tokens take their row and column as positions
    prompt: PromptStyle
    page: PageFormat
    text_as: TextAs
    pair_tokens: int
    other_prompts: tuple[PromptStyle, ...] = ()
    renames: tuple[tuple[str, str], ...] = ()  # from how its files name tensors to how transformers' modules do


def yes_no_prompt(opening: str, ending: str, answers: tuple[str, str], before_text: str = "") -> PromptStyle:
    """A plain question for a chat model, between what opens the user's turn and what opens the answer."""
    question = "{instruction} Answer yes or no."
    return PromptStyle(
        name="yes-no",
        order="document-first",
        frames={
            "document-first": (opening, question + ending),
            "query-first": (opening + before_text + question, ending),
        },
        instruction='Does this text answer the question "{query}"?',
        answers=answers,
        before_text=before_text,
        before_image="",
        after_text="\n",
        empty="NULL",
        question=True,
    )


def sectioned_axes(sections: list[int]) -> tuple[int, ...]:
    return tuple(axis for axis, count in enumerate(sections) for _ in range(count))


def rope_parameters(text: dict[str, Any]) -> dict[str, Any]:
    """transformers 4 and 5 write these in different places."""
    rope: dict[str, Any] = {name: text[name] for name in ("rope_theta", "partial_rotary_factor") if name in text}
    rope |= text.get("rope_parameters") or text.get("rope_scaling") or {}
    if (kind := rope.get("rope_type") or rope.get("type") or "default") not in ("default", "mrope"):
        raise SkimrankError(f"unsupported rotary scaling {kind!r}")
    return rope


def frequencies(theta: float, count: int) -> tuple[float, ...]:
    return tuple(theta ** (-index / count) for index in range(count))


def pixel_statistics(preprocessor: dict[str, Any]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    return tuple(preprocessor["image_mean"]), tuple(preprocessor["image_std"])
