"""What tells one model family from another."""

from dataclasses import dataclass
from typing import Any, Literal

from ..documents.geometry import PageFormat
from ..settings import TextAs
from .rotary import Rotary
from .shape import DecoderShape
from .style import PromptStyle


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
    vision: VisionSpec | LibraryVision | None  # None reads only text
    image_markers: tuple[str, str, str] | None  # what opens an image, stands for a visual token, and closes it
    grid_positions: bool  # visual tokens take their row and column as positions
    prompt: PromptStyle | None  # for a checkpoint that says nothing of its own
    page: PageFormat
    text_as: TextAs
    pair_tokens: int
    other_prompts: tuple[PromptStyle, ...] = ()
    renames: tuple[tuple[str, str], ...] = ()  # from how its files name tensors to how transformers' modules do
    head: Literal["vocabulary", "linear", "two-layer"] = "vocabulary"  # what makes a logit of the last state
    offset: float = 0.0  # added to a two-layer head's output
    unread_token: int | None = None  # a classifier reads the last token that is not this padding

    @property
    def prompts(self) -> tuple[PromptStyle, ...]:
        return (self.prompt, *self.other_prompts) if self.prompt else self.other_prompts

    @property
    def embeddings(self) -> str:
        return f"{self.decoder_prefix}.embed_tokens.weight"

    @property
    def tower(self) -> VisionSpec | LibraryVision:
        """For code that only a sheet leads to, and so never runs for a model that reads only text."""
        assert self.vision is not None
        return self.vision


def pixel_statistics(preprocessor: dict[str, Any]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    return tuple(preprocessor["image_mean"]), tuple(preprocessor["image_std"])
