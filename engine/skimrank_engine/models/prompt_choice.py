"""Which prompt a checkpoint gets: the user's, else the one that it was saved with, else its family's."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from tokenizers import Tokenizer

from ..documents.text import decoded
from ..errors import SkimrankError, blame
from ..settings import Settings
from .chat_template import ChatTemplate
from .description import Description
from .hub import Files
from .saved_prompt import (
    MODULES,
    saved_answers,
    saved_instruction,
    saved_template,
    special_tokens,
    template_names_roles,
)
from .style import PromptStyle
from .templates import Splitting, template_style


def choose_style(settings: Settings, description: Description, files: Files, adapter: Files | None) -> PromptStyle:
    owners = [adapter, files] if adapter else [files]
    if settings.template is not None:
        style = _given(template_text(settings.template), description, files, owners)
    elif settings.prompt is not None:
        style = _named(settings.prompt, description, files)
    else:
        own = _saved(description, files, owners) or _by_name(description, owners)
        style = own or _of_family(description, files, adapter)
    if settings.answers is not None:
        if description.head != "vocabulary":
            raise SkimrankError(f"{files.name}: it scores with its own head, so it takes no answers")
        answers = settings.answers.split(",") if isinstance(settings.answers, str) else settings.answers
        style = replace(style, answers=tuple(answers), scale=1.0, is_custom=True)
    if description.head != "vocabulary":
        return replace(style, answers=(), scale=1.0)
    if not 1 <= len(style.answers) <= 2:
        raise SkimrankError(f"{files.name}: give `answers`: the token for a relevant document, and one for any other")
    return style


def template_text(template: str | Path) -> str:
    """A template has braces. Anything else names its file."""
    if isinstance(template, str) and "{" in template:
        return template
    with blame(f"template {template}", OSError, ValueError):
        return decoded(Path(template).expanduser().read_bytes(), "utf-8").replace("\r\n", "\n")


def _given(template: str, description: Description, files: Files, owners: list[Files]) -> PromptStyle:
    """The answers, or the token that its head reads, stay those that the checkpoint would have had."""
    with blame("template", SkimrankError):
        if "{{" in template or "{%" in template:
            style = ChatTemplate(template, special_tokens(files)).style(_splitting(files), "")
        else:
            style = template_style(template, _splitting(files))
    last_token = description.prompt.last_token if description.prompt else None
    return replace(style, answers=_usual_answers(description, owners), last_token=last_token, is_custom=True)


def _usual_answers(description: Description, owners: list[Files]) -> tuple[str | int, ...]:
    with suppress(SkimrankError):
        if saved := _saved_among(owners):
            return saved_answers(saved)
    style = _by_name(description, owners) or description.prompt
    return style.answers if style else ()


def _named(name: str, description: Description, files: Files) -> PromptStyle:
    styles = {str(style.name): style for style in description.prompts}
    if name not in styles:
        raise SkimrankError(f"{files.name}: has no {name!r} prompt, only {', '.join(styles) or 'a `template`'}")
    return styles[name]


def _by_name(description: Description, owners: list[Files]) -> PromptStyle | None:
    """Nothing but its name tells a bare reranker from another model of its family."""
    for own in owners:
        for style in description.prompts:
            if style.known_as and own.is_called(style.known_as):
                return style
    return None


def _of_family(description: Description, files: Files, adapter: Files | None) -> PromptStyle:
    style = description.prompt
    has_rival = any(other.known_as for other in description.other_prompts)
    # The wording of `yes-no` is ours, so an adapter that does not record it is more likely a renamed reranker.
    if style is None or (adapter and has_rival and style.name == "yes-no"):
        raise SkimrankError(f"{(adapter or files).name}: nothing in it says how it is asked; {_remedy(description)}")
    return style


def _saved(description: Description, files: Files, owners: list[Files]) -> PromptStyle | None:
    if description.vision and description.prompt:
        return _saved_with_vision(description, description.prompt, files, owners)
    if saved := _saved_among(owners):
        return _saved_style(description, files, saved, saved_answers(saved))
    if template_names_roles(files):
        return _saved_style(description, files, files, _usual_answers(description, owners))
    return None


def _saved_with_vision(
    description: Description, own: PromptStyle, files: Files, owners: list[Files]
) -> PromptStyle | None:
    """Qwen3-VL-Reranker's files repeat its prompt with another default instruction, and the 8B's misname a folder."""
    if own.last_token is not None:  # its head was trained on a token that no template can give
        return None
    with ExitStack() as stack:
        for each in owners:
            stack.enter_context(each.hurried())
        saved = None
        with suppress(SkimrankError):  # a cache that transformers filled must start without the hub
            saved = _saved_among(owners)
        if saved is None:
            return None
        try:
            style = _saved_style(description, files, saved, ())
            system_turn = own.frames[own.order][0].partition("<|im_end|>")[0]
            if own.name == "reranker" and style.frames[style.order][0].startswith(system_turn):
                return None
            return replace(style, answers=saved_answers(saved))
        except SkimrankError:
            if own.known_as and saved.is_called(own.known_as):
                return None
            raise


def _saved_among(owners: list[Files]) -> Files | None:
    return next((own for own in owners if own.has(MODULES)), None)


def _saved_style(description: Description, files: Files, saved: Files, answers: tuple[str | int, ...]) -> PromptStyle:
    try:
        style = saved_template(saved).style(_splitting(files), saved_instruction(saved))
    except SkimrankError as error:
        raise SkimrankError(f"{saved.name}: {error}; {_remedy(description)}") from error
    return replace(style, answers=answers, is_custom=True)


def _remedy(description: Description) -> str:
    names = ", ".join(str(style.name) for style in description.prompts)
    needed = "`template` and `answers`" if description.head == "vocabulary" else "`template`"
    return f"give {needed}" + (f", or `prompt` ({names})" if names else "")


def _splitting(files: Files) -> Splitting:
    definition = files.read_text("tokenizer.json")
    with blame(f"{files.name}: unusable tokenizer.json", Exception):
        tokenizer = Tokenizer.from_str(definition)
    control_tokens = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    splitter = tokenizer.pre_tokenizer
    return Splitting(control_tokens, not splitter or len(splitter.pre_tokenize_str("?\n")) == 1)
