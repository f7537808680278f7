"""A model's description with the adapter's and the user's choices applied. It needs no weights."""

from dataclasses import dataclass, replace
from typing import Any

from ..documents.geometry import PageFormat
from ..errors import SkimrankError, blame
from ..settings import Order, Settings, TextAs
from .description import Description
from .families import glm4v, qwen2_5_vl, qwen3_vl, smolvlm
from .hub import Files

FAMILIES = {
    "qwen3_vl": qwen3_vl.describe,
    "idefics3": smolvlm.describe,
    "qwen2_5_vl": qwen2_5_vl.describe,
    "glm4v": glm4v.describe,
}

# Beside an adapter's weights: the settings that it was trained with.
ADAPTER_RECORD = "skimrank.json"
RECORDED_SETTINGS = ("prompt", "order", "text_as", "font_size", "line_spacing", "max_pixels")


@dataclass(frozen=True)
class Profile:
    files: Files
    adapter_files: Files | None
    description: Description
    page: PageFormat
    text_as: TextAs
    order: Order
    pair_tokens: int
    cuts: bool  # an over-long document is cut instead of scored in windows


def load_profile(settings: Settings) -> Profile:
    files = Files(settings.model)
    description = _describe(files)
    adapter_files = None if settings.adapter is None else Files(settings.adapter)
    if adapter_files and adapter_files.has(ADAPTER_RECORD):
        record = adapter_files.read_json(ADAPTER_RECORD)
        unset = [name for name in RECORDED_SETTINGS if name in record and getattr(settings, name) is None]
        with blame(f"{adapter_files.name}: {ADAPTER_RECORD}", SkimrankError, TypeError):
            settings = replace(settings, **{name: record[name] for name in unset})
    styles = {style.name: style for style in (description.prompt, *description.other_prompts)}
    if (prompt := settings.prompt or description.prompt.name) not in styles:
        raise SkimrankError(f"{files.name}: has no {prompt!r} prompt, only {', '.join(styles)}")
    description = replace(description, prompt=styles[prompt])
    page = replace(
        description.page,
        font_size=settings.font_size or description.page.font_size,
        line_spacing=settings.line_spacing or description.page.line_spacing,
        max_pixels=settings.max_pixels or description.page.max_pixels,
    )
    # A page must fit in the part of a pair that the longest query leaves.
    most_pixels = description.pair_tokens // 3 * page.cell**2
    if not page.min_pixels <= page.max_pixels <= most_pixels:
        raise SkimrankError(f"max_pixels must be between {page.min_pixels:,} and {most_pixels:,} for {files.name}")
    if (settings.max_length or 0) > description.max_positions:
        raise SkimrankError(f"max_length must be at most {description.max_positions:,} for {files.name}")
    return Profile(
        files,
        adapter_files,
        description,
        page,
        text_as=settings.text_as or description.text_as,
        order=settings.order or description.prompt.order,
        pair_tokens=settings.max_length or description.pair_tokens,
        cuts=settings.max_length is not None,
    )


def _describe(files: Files) -> Description:
    config = files.read_json("config.json")
    if (family := config.get("model_type")) not in FAMILIES:
        raise SkimrankError(f"{files.name}: unsupported model type {family!r}; supported: {', '.join(FAMILIES)}")
    if config.get("quantization_config"):
        raise SkimrankError(f"{files.name}: quantised checkpoints are not supported")
    preprocessor = _preprocessor(files)
    with blame(files.name, SkimrankError), blame("its configuration lacks a field", KeyError):
        return FAMILIES[family](config, preprocessor)


def _preprocessor(files: Files) -> dict[str, Any]:
    """transformers 5 saves it within the processor's file."""
    nested = None
    if not files.at_hand("preprocessor_config.json") and files.has("processor_config.json"):
        nested = files.read_json("processor_config.json").get("image_processor")
    return nested or files.read_json("preprocessor_config.json")
