"""How much of the prompt's tail runs for each pair in `fast` mode."""

from dataclasses import replace

import numpy as np

from skimrank_kernels.sequences import Ints

from ..base.hashing import digest
from ..models.prompts import Prompt, Prompter
from ..models.segment import Segment, text_positions, text_segment
from ..settings import Tail

# Last characters of each kind, since a tokenizer may join one to the fixed words after it.
_VARIED_QUERIES = ("a", "W", "1", *(f"a{mark}" for mark in "\"')]}%.!?: "))


class Tails:
    """`whole` runs it all. `short` leaves the lead to the prefix, and `bare` also drops the words after the query."""

    def __init__(self, prompter: Prompter, instruction: str, tail: Tail) -> None:
        self.lead = text_segment([]) if tail == "whole" else prompter.lead(instruction)
        self._ending = np.zeros(0, np.int64)
        if tail == "bare":
            first, *others = (prompter.prompt(query, instruction, "document-first").tail for query in _VARIED_QUERIES)
            length = min(_alike(first.ids[::-1], other.ids[::-1]) for other in others)
            self._ending = first.ids[len(first) - length :]

    def __call__(self, prompt: Prompt) -> Prompt:
        tail, lead = prompt.tail, self.lead
        if dropped := _alike(tail.ids[: len(lead) : -1], self._ending[::-1]):
            positions = tail.positions[:, :-dropped]
            key = digest(tail.key, dropped)
            tail = replace(tail, key=key, ids=tail.ids[:-dropped], positions=positions, span=tail.span - dropped)
        if (matched := _alike(tail.ids, lead.ids)) < len(lead):
            tail = _after_lead(tail, lead, matched)
        return replace(prompt, tail=tail, lead=len(lead))


def _after_lead(tail: Segment, lead: Segment, matched: int) -> Segment:
    """For a query whose first characters merged with the lead's last. The prefix has those too, so they come twice."""
    shift = len(lead) - matched
    return replace(
        tail,
        key=digest(tail.key, lead.key),
        ids=np.concatenate([lead.ids, tail.ids[matched:]]),
        positions=np.hstack([text_positions(len(lead)), tail.positions[:, matched:] + shift]),
        span=tail.span + shift,
    )


def _alike(first: Ints, second: Ints) -> int:
    """How many ids they start with in common."""
    length = min(len(first), len(second))
    differing = np.flatnonzero(first[:length] != second[:length])
    return int(differing[0]) if len(differing) else length
