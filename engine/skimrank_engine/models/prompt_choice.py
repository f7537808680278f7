"""Which prompt a checkpoint gets: the user's, else the one that it was saved with, else its family's."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..documents.text import decoded
from ..errors import SkimrankError, blame
from ..settings import Settings
from .chat_template import ChatTemplate, NoPairError
from .description import Description
from .hub import Files
from .saved_prompt import MODULES, saved_answers, saved_instruction, saved_template, special_tokens
from .style import PromptStyle
from .templates import template_style


def choose_style(settings: Settings, description: Description, files: Files, adapter: Files | None) -> PromptStyle:
    owners = [adapter, files] if adapter else [files]
    if settings.template is not None:
        style = _given(template_text(settings.template), description, files, owners)
    elif settings.prompt is not None:
        style = _named(settings.prompt, description, files)
    else:
        style = _saved(description, files, owners) or _known(description, owners)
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
    """The answers stay those that the checkpoint would have had."""
    with blame("template", SkimrankError):
        if "{{" in template or "{%" in template:
            style = ChatTemplate(template, special_tokens(files)).style(_control_tokens(files), "")
        else:
            style = template_style(template, _control_tokens(files))
    answers: tuple[str | int, ...] = ()
    with suppress(SkimrankError):
        answers = _known(description, owners).answers
    with suppress(SkimrankError):
        answers = next(saved_answers(own) for own in owners if own.has(MODULES)) if _is_saved(owners) else answers
    return replace(style, answers=answers, is_custom=True)


def _named(name: str, description: Description, files: Files) -> PromptStyle:
    styles = {str(style.name): style for style in description.prompts}
    if name not in styles:
        raise SkimrankError(f"{files.name}: has no {name!r} prompt, only {', '.join(styles) or 'a `template`'}")
    return styles[name]


def _known(description: Description, owners: list[Files]) -> PromptStyle:
    """Nothing but its name tells a bare reranker from another model of its family."""
    for own in owners:
        for style in description.prompts:
            if style.known_as and style.known_as in own.short_name.lower():
                return style
    if description.prompt is None:
        raise SkimrankError(f"{owners[0].name}: nothing in it says how it is asked; {_remedy(description)}")
    return description.prompt


def _saved(description: Description, files: Files, owners: list[Files]) -> PromptStyle | None:
    if description.vision is None:
        return _read_saved(description, files, owners)
    # A vision family has a prompt of its own. Qwen3-VL-Reranker's files repeat it with another default instruction,
    # and some are broken, so they count only where they ask something else.
    assert description.prompt is not None
    with suppress(SkimrankError):
        style = _read_saved(description, files, owners)
        opening = description.prompt.frames[description.prompt.order][0].partition("<|im_end|>")[0]
        if style and not (description.prompt.name == "reranker" and style.frames[style.order][0].startswith(opening)):
            return style
    return None


def _read_saved(description: Description, files: Files, owners: list[Files]) -> PromptStyle | None:
    if not (saved := next((own for own in owners if own.has(MODULES)), None)):
        return None
    answers = saved_answers(saved)
    try:
        if (template := saved_template(saved)) is None:
            raise NoPairError("it has no chat template")
        style = template.style(_control_tokens(files), saved_instruction(saved))
    except SkimrankError as error:
        raise SkimrankError(f"{saved.name}: {error}; {_remedy(description)}") from error
    return replace(style, answers=answers, is_custom=True)


def _is_saved(owners: list[Files]) -> bool:
    return any(own.has(MODULES) for own in owners)


def _remedy(description: Description) -> str:
    names = ", ".join(str(style.name) for style in description.prompts)
    needed = "`template` and `answers`" if description.head == "vocabulary" else "`template`"
    return f"give {needed}" + (f", or `prompt` ({names})" if names else "")


def _control_tokens(files: Files) -> list[str]:
    with blame(f"{files.name}: unusable tokenizer.json", KeyError, TypeError):
        return [token["content"] for token in files.read_json("tokenizer.json")["added_tokens"]]
