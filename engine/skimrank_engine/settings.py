"""Everything that a user can choose when loading a model. `None` leaves the choice to the adapter or the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from .errors import SkimrankError

DEFAULT_MODEL = "Qwen/Qwen3-VL-Reranker-2B"
DEFAULT_AGREEMENT = 0.9
DEFAULT_MAX_LOSS = 1.2  # points of NDCG
DEFAULT_RESCORE = 10
DEFAULT_CANDIDATES = 16  # for each calibration query
DEFAULT_QUERIES = 256

Backend: TypeAlias = Literal["native", "vllm"]
Dtype: TypeAlias = Literal["float32", "bfloat16", "float16"]
Form: TypeAlias = Literal["full", "int8"]  # of a stored tensor
Mode: TypeAlias = Literal["exact", "fast", "cascade"]
Order: TypeAlias = Literal["query-first", "document-first"]
Pattern: TypeAlias = Literal["even", "ink"]
PromptName: TypeAlias = Literal["reranker", "yes-no", "jina", "monoqwen", "mxbai", "zerank"]
Tail: TypeAlias = Literal["whole", "short", "bare"]
TextAs: TypeAlias = Literal["pixels", "tokens"]

DEFAULT_PATTERN: Pattern = "even"


def _about(text: str) -> dict[str, str]:
    return {"help": text}


@dataclass(frozen=True)
class Settings:
    """Each field is also a flag of every command that loads a model."""

    model: str | Path = field(default=DEFAULT_MODEL, metadata=_about("A Hugging Face name or a folder."))
    adapter: str | Path | None = field(default=None, metadata=_about("A peft LoRA adapter, by name or folder."))
    store: str | Path | None = field(default=None, metadata=_about("The folder that keeps encoded documents."))
    backend: Backend = field(default="native", metadata=_about("What runs the decoder."))
    device: str | None = field(default=None, metadata=_about("cpu, cuda or cuda:N. A GPU is used if there is one."))
    dtype: Dtype | None = field(default=None, metadata=_about("bfloat16 where the hardware has it, else float32."))
    text_as: TextAs | None = field(default=None, metadata=_about("How plain text goes in."))
    max_length: int | None = field(default=None, metadata=_about("Cut documents so that a pair has this many tokens."))
    font_size: float | None = field(default=None, metadata=_about("Of rendered text, in points; usually 12."))
    line_spacing: float | None = field(default=None, metadata=_about("In font sizes; usually 1."))
    max_pixels: int | None = field(default=None, metadata=_about("The budget for an image or a PDF page."))
    revision: str | None = field(default=None, metadata=_about("The model's branch, tag or commit on the hub."))
    adapter_revision: str | None = field(default=None, metadata=_about("The adapter's."))
    prompt: PromptName | None = field(default=None, metadata=_about("yes-no suits an Instruct checkpoint."))
    template: str | Path | None = field(default=None, metadata=_about("With {query} and {document}, or its file."))
    answers: str | Sequence[str] | None = field(default=None, metadata=_about("The tokens to compare, as yes,no."))
    order: Order | None = field(default=None, metadata=_about("Of the prompt, if not the model's own."))
    readout: str | Path | None = field(default=None, metadata=_about("A readout file to use instead of the store's."))
    fp8: bool = field(default=False, metadata=_about("Multiply in FP8 on Hopper or Ada: faster, and less exact."))
    int8: bool = field(default=False, metadata=_about("Multiply in int8: faster, and less exact."))
    visual_tokens: Form = field(default="full", metadata=_about("int8 halves their 16-bit size."))
    keep_visual_tokens: bool | None = field(
        default=None,
        metadata=_about("Off: a calibrated store keeps only sources and fast mode's codes. The store remembers it."),
    )
    prefix_cache: bool = field(default=True, metadata=_about("In exact mode, reuse a document's keys and values."))
    batch_tokens: int | None = field(default=None, metadata=_about("The token budget of a batch."))
    gpu_cache_bytes: int | None = field(default=None, metadata=_about("Default: half of what the weights leave."))
    host_cache_bytes: int | None = field(default=None, metadata=_about("Default: a quarter of free memory."))
    disk_cache_bytes: int | None = field(default=None, metadata=_about("A quota for the store's derived data."))
    max_pending: int = field(default=256, metadata=_about("Asynchronous requests under way before one is refused."))
    adapters: Mapping[str, Any] | None = field(default=None, metadata=_about("vLLM: adapters that a request may name."))
    tensor_parallel_size: int | None = field(default=None, metadata=_about("vLLM: GPUs to split the decoder over."))
    gpu_memory_utilization: float | None = field(default=None, metadata=_about("vLLM: its share of each GPU's memory."))
    vllm_options: Mapping[str, Any] | None = field(default=None, metadata=_about("vLLM: further engine arguments."))
    progress: bool = field(default=True, metadata=_about("Show bars for long work on a terminal."))

    def __post_init__(self) -> None:
        choices = {"backend": Backend, "dtype": Dtype, "text_as": TextAs, "order": Order, "visual_tokens": Form}
        for name, options in (choices | {"prompt": PromptName}).items():
            if (value := getattr(self, name)) is not None:
                check_choice(name, value, options)
        check_range("font_size", self.font_size, 4, 72)
        check_range("line_spacing", self.line_spacing, 0.8, 4)
        for name in ("max_length", "max_pixels", "batch_tokens", "max_pending", "tensor_parallel_size"):
            check_range(name, getattr(self, name), 1)
        for name in ("gpu_cache_bytes", "host_cache_bytes", "disk_cache_bytes"):
            check_range(name, getattr(self, name), 0)
        if self.prompt and self.template:
            raise SkimrankError("choose prompt or template, not both")
        if self.adapter_revision and self.adapter is None:
            raise SkimrankError("adapter_revision needs an adapter")
        if self.fp8 and self.int8:
            raise SkimrankError("choose fp8 or int8, not both")
        for name in ("fp8", "int8"):
            if getattr(self, name) and self.backend == "vllm":
                raise SkimrankError(f"{name} needs backend='native'")
        check_range("gpu_memory_utilization", self.gpu_memory_utilization, 0.01, 1)
        for name in ("adapters", "tensor_parallel_size", "gpu_memory_utilization", "vllm_options"):
            if getattr(self, name) and self.backend != "vllm":
                raise SkimrankError(f"{name} needs backend='vllm'")


def check_choice(name: str, value: object, options: object) -> None:
    if value not in get_args(options):
        raise SkimrankError(f"{name} must be one of {', '.join(get_args(options))}; got {value!r}")


def check_range(name: str, value: float | None, low: float, high: float | None = None) -> None:
    if value is not None and not (low <= value and (high is None or value <= high)):
        bounds = f"at least {low}" if high is None else f"between {low} and {high}"
        raise SkimrankError(f"{name} must be {bounds}; got {value}")
