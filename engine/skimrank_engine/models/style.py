"""How a model is asked about a pair, and which of its outputs is the answer."""

from dataclasses import dataclass
from typing import TypeAlias

from ..settings import Order, PromptName

Frames: TypeAlias = dict[Order, tuple[str, str]]  # what comes before the document, and after it

# In a frame, it keeps the tokens on either side apart, as a model's own code does if it tokenises them apart.
BREAK = "\0"


@dataclass(frozen=True)
class PromptStyle:
    """Templates may hold control tokens, `{instruction}` and `{query}`. What fills them is always plain text."""

    name: PromptName | None
    order: Order  # the one that the model was trained in
    frames: Frames
    instruction: str
    answers: tuple[str | int, ...]  # texts or ids: yes, and usually no. A model with a `score` head needs none.
    # Text that borders the document can merge with its first or last token, so it is tokenised with the document.
    before_text: str
    before_image: str
    after_text: str
    empty: str
    question: bool = False  # the instruction is a question that places `{query}` itself
    instructed: Frames | None = None  # in place of `frames` when there is an instruction, if that is optional
    always_closed: bool = False  # `after_text` also follows an image, and a text that was cut
    followed_by: str = ""  # stands for what comes after `after_text`, which can change how white space is split
    trimmed: tuple[str, ...] = ()  # which of "query" and "document" lose the white space at their ends
    last_token: int | None = None  # an id that ends the prompt
    scale: float = 1.0  # of the answers' logits
    known_as: str = ""  # a checkpoint or an adapter that has this in its name gets this prompt
    is_custom: bool = False  # the user or the checkpoint's files had a say in it

    def frames_for(self, instruction: str) -> Frames:
        return self.instructed if instruction and self.instructed else self.frames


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
