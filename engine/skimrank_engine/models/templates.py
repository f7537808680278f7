"""From a template of a whole pair to a prompt style: its frames in both orders, and the borders of its document.

A document is tokenised once, apart from any query. So the template is cut where no tokenizer would join two sides.
"""

from collections.abc import Collection
from typing import NamedTuple

import regex

from ..errors import SkimrankError
from ..settings import Order
from .style import BREAK, Frames, PromptStyle

QUERY = "{query}"
DOCUMENT = "{document}"
INSTRUCTION = "{instruction}"

# A word ends a token, whatever follows it.
_LAST_WORD_END = regex.compile(r"(?r)\p{L}\p{M}*")
# Punctuation and line breaks can join the document's end. A space belongs to the word after it.
_CLOSING = regex.compile(r"^(\S*(?:\s*\n)?)(\s*\S)?")


class Splitting(NamedTuple):
    """What a template's cuts depend on, of a tokenizer."""

    control_tokens: Collection[str]
    joins_line_breaks: bool = True  # to the punctuation before them, as Qwen's and Llama 3's do and GPT-2's does not


class _Cut(NamedTuple):
    head: str
    before: str
    after: str
    tail: str
    followed_by: str


def template_style(
    template: str, splitting: Splitting, instruction: str = "", instructed: str | None = None
) -> PromptStyle:
    """`instructed` is the template for a request with an instruction, where `template` has no place for one."""
    if template.count(DOCUMENT) != 1 or QUERY not in template:
        raise SkimrankError(f"a template holds {DOCUMENT} once, and {QUERY}")
    if instructed is None and INSTRUCTION not in template:
        instructed = template.replace(QUERY, f"{INSTRUCTION} {QUERY}", 1)
    controls = regex.compile(r"\L<tokens>", tokens=[*splitting.control_tokens, BREAK])
    spaces = " " if splitting.joins_line_breaks else " \t\r\n"
    cut = _cut(template, controls, spaces)
    instructed_cut = _cut(instructed, controls, spaces) if instructed else cut
    if (instructed_cut.before, instructed_cut.after) != (cut.before, cut.after):
        raise SkimrankError("an instruction changes the text that borders the document")
    order: Order = "query-first" if QUERY in cut.head else "document-first"
    return PromptStyle(
        name=None,
        order=order,
        frames=_frames(cut, controls),
        instruction=instruction,
        answers=(),
        before_text=cut.before,
        before_image=cut.before,
        after_text=cut.after,
        empty="" if cut.before or cut.after else " ",  # a window needs a token
        instructed=_frames(instructed_cut, controls) if instructed else None,
        always_closed=True,
        followed_by=cut.followed_by,
    )


def _cut(template: str, controls: regex.Pattern[str], spaces: str) -> _Cut:
    head, tail = template.split(DOCUMENT)
    run = controls.split(head)[-1]
    fixed = run.rpartition(QUERY)[2].rpartition(INSTRUCTION)[2]
    if word := _LAST_WORD_END.search(fixed):
        before = fixed[word.end() :]
    elif fixed == run:
        before = fixed
    else:  # it may join the query's end, so only its spaces go with the document
        before = fixed[len(fixed.rstrip(spaces)) :]

    run = controls.split(tail)[0]
    fixed = run.partition(QUERY)[0].partition(INSTRUCTION)[0]
    after, following = _CLOSING.findall(fixed)[0]
    starts_line = after.endswith("\n") and after != run
    followed_by = (following or "x") if starts_line else ""
    return _Cut(head.removesuffix(before), before, after, tail.removeprefix(after), followed_by)


def _frames(cut: _Cut, controls: regex.Pattern[str]) -> Frames:
    """In the order that the model was not trained in, the query's line moves to the other side of the document."""
    if QUERY in cut.head:
        head, line = _without_query(cut.head, controls)
        if QUERY in cut.tail:
            line = ""
        elif cut.after.endswith("\n"):
            line += "\n"
        else:
            line = "\n" + line
        return {"query-first": (cut.head, cut.tail), "document-first": (head, line + cut.tail)}
    tail, line = _without_query(cut.tail, controls)
    start = _line_start(cut.head, controls)
    head = f"{cut.head[:start]}{line}\n{cut.head[start:]}"
    return {"document-first": (cut.head, cut.tail), "query-first": (head, tail)}


def _without_query(side: str, controls: regex.Pattern[str]) -> tuple[str, str]:
    """What is left, and the query with its label and what closes it."""
    before, _, after = side.partition(QUERY)
    start = _line_start(before, controls)
    closing = regex.split(r"\s", controls.split(after)[0])[0]
    rest = regex.sub(r"^\s", "", after.removeprefix(closing))
    return before[:start] + rest.replace(QUERY, ""), before[start:] + QUERY + closing


def _line_start(text: str, controls: regex.Pattern[str]) -> int:
    """Of its last line, or of what follows its last control token."""
    last: str = controls.split(text)[-1]
    return len(text) - len(last.rpartition("\n")[2])
