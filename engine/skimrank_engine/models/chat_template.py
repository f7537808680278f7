"""A Jinja chat template for the roles `query` and `document`, as sentence-transformers and vLLM use, as a prompt style.

It is rendered once, in Jinja's sandbox, around stand-ins. So no user's text ever passes through it.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

from ..errors import SkimrankError, blame
from .style import PromptStyle
from .templates import DOCUMENT, INSTRUCTION, QUERY, Splitting, template_style

# Long, in mixed case and with markup, so that a template that cuts, folds or escapes its input shows itself.
_PROBE = 'Aa <b> & "c"\n\né ' * 2_000 + "."


class ChatTemplate:
    def __init__(self, source: str, variables: Mapping[str, Any], structured: bool | None = None) -> None:
        """A `structured` template takes each message's content as a list of typed parts."""
        from jinja2 import TemplateError
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        with blame("its chat template", TemplateError):
            self._template = environment.from_string(source, {"raise_exception": _raise, **variables})
        self._structured = bool(structured)
        if structured is None:
            self._structured = not self._places_query()

    def style(self, splitting: Splitting, instruction: str) -> PromptStyle:
        plain = self._render(QUERY, DOCUMENT)
        if QUERY not in plain or DOCUMENT not in plain:
            raise SkimrankError("its chat template has no place for a query and a document")
        if self._render(_PROBE, _PROBE) != plain.replace(QUERY, _PROBE).replace(DOCUMENT, _PROBE):
            raise SkimrankError("its chat template rewrites the query or the document")
        instructed = self._render(QUERY, DOCUMENT, INSTRUCTION)
        if INSTRUCTION in instructed:
            style = template_style(plain, splitting, instruction, instructed)
        else:
            style = template_style(plain, splitting)
        padded = {"query": self._render(f" {QUERY} ", DOCUMENT), "document": self._render(QUERY, f" {DOCUMENT} ")}
        return replace(style, trimmed=tuple(role for role, rendered in padded.items() if rendered == plain))

    def _places_query(self) -> bool:
        try:
            return QUERY in self._render(QUERY, DOCUMENT)
        except SkimrankError:
            return False

    def _render(self, query: str, document: str, instruction: str = "") -> str:
        texts = {"system": instruction} if instruction else {}
        texts |= {"query": query, "document": document}
        messages = [
            {"role": role, "content": [{"type": "text", "text": text}] if self._structured else text}
            for role, text in texts.items()
        ]
        variables = {"instruction": instruction} if instruction else {}  # as vLLM's score templates take it
        with blame("its chat template", Exception):
            return self._template.render(messages=messages, **variables)


def _raise(message: str) -> NoReturn:
    raise ValueError(message)
