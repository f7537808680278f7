"""A model's description with the adapter's and the user's choices applied. It needs no weights."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

from ..documents.geometry import PageFormat
from ..documents.plan import Plan, plan_document
from ..documents.source import Limits, Source
from ..documents.text_plan import plan_text
from ..errors import SkimrankError, blame
from ..settings import Order, Settings, TextAs
from .adapter import ADAPTER_CONFIG
from .checkpoint import has_weights
from .description import Description
from .families import FAMILIES
from .hub import Files
from .prompt_choice import choose_style, template_text
from .style import PromptStyle

# Beside an adapter's weights: the settings that it was trained with.
ADAPTER_RECORD = "skimrank.json"
RECORDED_SETTINGS = ("prompt", "order", "text_as", "font_size", "line_spacing", "max_pixels", "template", "answers")


@dataclass(frozen=True)
class Profile:
    files: Files
    adapter_files: Files | None
    description: Description
    style: PromptStyle
    template: str | None  # as the user gave them, for an adapter's record
    answers: list[str | int] | None
    page: PageFormat
    text_as: TextAs
    order: Order
    pair_tokens: int
    cuts: bool  # an over-long document is cut instead of scored in windows

    @property
    def commit(self) -> str | None:
        return self.files.commit

    @property
    def adapter_commit(self) -> str | None:
        return self.adapter_files.commit if self.adapter_files else None

    @property
    def recorded_settings(self) -> dict[str, Any]:
        """With defaults filled in, so that an adapter does not depend on them."""
        values = vars(self) | {"prompt": self.style.name} | (asdict(self.page) if self.description.vision else {})
        return {name: values[name] for name in RECORDED_SETTINGS if values.get(name) is not None}

    @property
    def planner(self) -> Callable[[Source, PageFormat, TextAs, Limits, bool], Plan]:
        return plan_document if self.description.vision else plan_text


def load_profile(settings: Settings) -> Profile:
    files, adapter_files = _open(settings)
    description = describe(files, adapter_files)
    if adapter_files and adapter_files.has(ADAPTER_RECORD):
        settings = _with_record(settings, adapter_files)
    style = choose_style(settings, description, files, adapter_files)
    if (settings.max_length or 0) > description.max_positions:
        raise SkimrankError(f"max_length must be at most {description.max_positions:,} for {files.name}")
    return Profile(
        files,
        adapter_files,
        description,
        style,
        None if settings.template is None else template_text(settings.template),
        None if settings.answers is None else list(style.answers),
        _page_format(settings, description, files.name),
        text_as=settings.text_as or description.text_as,
        order=settings.order or style.order,
        pair_tokens=settings.max_length or description.pair_tokens,
        cuts=settings.max_length is not None,
    )


def _open(settings: Settings) -> tuple[Files, Files | None]:
    """The model's files and the adapter's. A repository that holds only an adapter names its model."""
    files = Files(settings.model, settings.revision)
    if not files.at_hand(ADAPTER_CONFIG) or (files.has("config.json") and has_weights(files)):
        return files, None if settings.adapter is None else Files(settings.adapter, settings.adapter_revision)
    config = files.read_json(ADAPTER_CONFIG)
    base = config.get("base_model_name_or_path")
    if settings.adapter is not None or not base:
        raise SkimrankError(f"{files.name}: it is an adapter; give its base as the model, and one adapter")
    with blame(f"{files.name} is an adapter, and its base model", SkimrankError):
        return Files(base, config.get("revision")), files


def _with_record(settings: Settings, adapter_files: Files) -> Settings:
    record = adapter_files.read_json(ADAPTER_RECORD)
    unset = {name for name in RECORDED_SETTINGS if name in record and getattr(settings, name) is None}
    if settings.prompt or settings.template:
        unset -= {"prompt", "template", "answers"}
    with blame(f"{adapter_files.name}: {ADAPTER_RECORD}", SkimrankError, TypeError):
        if "{" not in (record.get("template") or "{"):  # it would be read as the name of a file on this machine
            raise SkimrankError("its template has no place for a document")
        return replace(settings, **{name: record[name] for name in unset})


def _page_format(settings: Settings, description: Description, name: str) -> PageFormat:
    page = description.page
    if description.vision is None:
        drawing = [own for own in ("font_size", "line_spacing", "max_pixels") if getattr(settings, own)]
        if drawing or settings.text_as == "pixels":
            setting = drawing[0] if drawing else "text_as='pixels'"
            raise SkimrankError(f"{name}: it reads only text, so {setting} does not apply")
        return page
    page = replace(
        page,
        font_size=settings.font_size or page.font_size,
        line_spacing=settings.line_spacing or page.line_spacing,
        max_pixels=settings.max_pixels or page.max_pixels,
    )
    # A page must fit in the part of a pair that the longest query leaves.
    most_pixels = description.pair_tokens // 3 * page.cell**2
    if not page.min_pixels <= page.max_pixels <= most_pixels:
        raise SkimrankError(f"max_pixels must be between {page.min_pixels:,} and {most_pixels:,} for {name}")
    return page


def describe(files: Files, adapter_files: Files | None) -> Description:
    config = files.read_json("config.json")
    if (family := config.get("model_type")) not in FAMILIES:
        raise SkimrankError(f"{files.name}: unsupported model type {family!r}; supported: {', '.join(FAMILIES)}")
    if config.get("quantization_config"):
        raise SkimrankError(f"{files.name}: quantised checkpoints are not supported")
    preprocessor = _preprocessor(files) if "vision_config" in config else {}
    with blame(files.name, SkimrankError), blame("its configuration lacks a field", KeyError):
        description = FAMILIES[family](config, preprocessor)
    classifies = any(name.endswith("ForSequenceClassification") for name in config.get("architectures") or ())
    if classifies or (adapter_files and adapter_files.read_json(ADAPTER_CONFIG).get("task_type") == "SEQ_CLS"):
        return replace(description, head="linear", unread_token=config.get("pad_token_id"))
    return description


def _preprocessor(files: Files) -> dict[str, Any]:
    """transformers 5 saves it within the processor's file."""
    nested = None
    if not files.at_hand("preprocessor_config.json") and files.has("processor_config.json"):
        nested = files.read_json("processor_config.json").get("image_processor")
    return dict(nested or files.read_json("preprocessor_config.json"))
