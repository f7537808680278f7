"""What a cross encoder that sentence-transformers saved says of its own prompt. Its files are read; no code is run."""

import re
from typing import Any

from ..errors import SkimrankError, blame
from .chat_template import ChatTemplate
from .hub import Files

MODULES = "modules.json"
_TRANSFORMER = "sentence_bert_config.json"
_ENCODER = "config_sentence_transformers.json"
_TOKENIZER = "tokenizer_config.json"


def saved_answers(files: Files) -> tuple[int, ...]:
    """The ids that its `LogitScore` module names, or none if its transformer has a head of its own."""
    with blame(f"{files.name}: {MODULES}", KeyError, TypeError, ValueError, AttributeError):
        modules = files.read_json(MODULES, list)
        kinds = [module["type"].rpartition(".")[2] for module in modules]
        is_stock = all(module["type"].startswith("sentence_transformers.") for module in modules)
        if not is_stock or kinds not in (["Transformer"], ["Transformer", "LogitScore"]):
            raise SkimrankError(
                f"{files.name}: its modules are {', '.join(module['type'] for module in modules)}; "
                "only sentence-transformers' own Transformer and LogitScore can run"
            )
        if len(modules) == 1:
            return ()
        score = files.read_json(f"{modules[1]['path']}/config.json")
        return tuple(int(id_) for id_ in (score["true_token_id"], score.get("false_token_id")) if id_ is not None)


def saved_instruction(files: Files) -> str:
    encoder = _optional(files, _ENCODER)
    return (encoder.get("prompts") or {}).get(encoder.get("default_prompt_name")) or ""


def saved_template(files: Files) -> ChatTemplate:
    transformer = _optional(files, _TRANSFORMER)
    variables = dict((transformer.get("processing_kwargs") or {}).get("chat_template") or {})
    source = _source(files, variables.pop("chat_template", None) or "default")
    if source is None:
        raise SkimrankError("it has no chat template")
    layout = (transformer.get("modality_config") or {}).get("message", {}).get("format")
    return ChatTemplate(source, special_tokens(files) | variables, layout and layout == "structured")


def template_names_roles(files: Files) -> bool:
    """Whether its chat template was written for a query and a document, and not for chat."""
    source = _source(files, "default") or ""
    return all(re.search(f"[\"']{role}[\"']", source) for role in ("query", "document"))


def special_tokens(files: Files) -> dict[str, str]:
    """As a chat template knows them: `bos_token` and its fellows."""
    named = {name: value for name, value in _optional(files, _TOKENIZER).items() if name.endswith("_token")}
    texts = {name: value.get("content") if isinstance(value, dict) else value for name, value in named.items()}
    return {name: text for name, text in texts.items() if isinstance(text, str)}


def _source(files: Files, name: str) -> str | None:
    """transformers takes a template's name, or the template itself."""
    if "{" in name:
        return name
    path = "chat_template.jinja" if name == "default" else f"additional_chat_templates/{name}.jinja"
    if files.has(path):
        return files.read_text(path)
    held = _optional(files, _TOKENIZER).get("chat_template")
    named = {own["name"]: own["template"] for own in held} if isinstance(held, list) else {"default": held}
    return named.get(name)


def _optional(files: Files, name: str) -> dict[str, Any]:
    return files.read_json(name) if files.has(name) else {}
