"""Token ids of the prompt around a document. Control tokens come only from templates, never from a user's text."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from tokenizers import Tokenizer

from ..base.hashing import digest
from ..documents.text import well_formed
from ..errors import SkimrankError, blame
from ..settings import Order
from .profile import Profile
from .segment import Segment, text_segment
from .tokenising import PIECE, Tokens, tokenise

_PLACEHOLDER = re.compile(r"\{(instruction|query)\}")
# With less than this for the document, every document would score alike.
_LEAST_ROOM = 16
_LONGEST_TOKEN = 128  # characters
# First characters of each kind, since a tokenizer may join one to the fixed words before it.
_VARIED_QUERIES = ("a", "W", "1", " a", "\na", *"\"'([{$#*-./<?:")


@dataclass(frozen=True, eq=False)
class Prompt:
    head: Segment  # before the document, and the same for every candidate
    tail: Segment  # after it
    room: int  # tokens left for the document
    adapter: str | None = None  # one of the named adapters, in place of the model's own
    lead: int = 0  # how many of the tail's first tokens a prefix holds


class Prompter:
    def __init__(self, profile: Profile) -> None:
        self._profile, self.style = profile, profile.description.prompt
        definition = profile.files.read_json("tokenizer.json")
        with blame(f"{profile.files.name}: unusable tokenizer.json", Exception):
            self._control = {token["content"]: token["id"] for token in definition["added_tokens"]}
            # Without its added tokens, the tokenizer spells "<|im_end|>" out like any other text.
            plain = json.dumps(definition | {"added_tokens": [], "padding": None, "truncation": None})
            self._tokenizer = Tokenizer.from_str(plain)
        self.fingerprint = digest(plain.encode(), self._control)
        self._control_pattern = re.compile("(" + "|".join(map(re.escape, sorted(self._control, key=len)[::-1])) + ")")
        self._encode_fixed = lru_cache(64)(self.encode)
        self.image_open, (self.image_token, *_), self.image_close = map(self.fill, profile.description.image_markers)
        answers = [self.encode(answer) for answer in self.style.answers]
        if any(len(ids) != 1 for ids in answers) or profile.description.image_markers[1] not in self._control:
            raise SkimrankError(f"{profile.files.name}: the tokenizer lacks the answer or image tokens of its family")
        self.yes, self.no = (ids[0] for ids in answers)

    def encode(self, text: str, most: int | None = None) -> list[int]:
        if len(text) <= PIECE:  # as every query is
            return self._tokenizer.encode(text, add_special_tokens=False).ids
        ids: list[int] = self.tokenise(text, most)[0].ids.tolist()
        return ids

    def tokenise(self, text: str, most: int | None = None) -> tuple[Tokens, bool]:
        return tokenise(self._tokenizer, text, most)

    def shortened(self, text: str, tokens: int) -> str:
        """Its first tokens, as text."""
        text = well_formed(text[: tokens * _LONGEST_TOKEN + PIECE])
        starts = self.tokenise(text, tokens)[0].starts
        return text[: starts[tokens]] if len(starts) > tokens else text

    def fill(self, template: str, most: int | None = None, **values: str) -> list[int]:
        """With more than `most` ids, some may be missing."""
        ids: list[int] = []
        for index, piece in enumerate(self._control_pattern.split(template)):
            if index % 2:
                ids.append(self._control[piece])
            elif piece:
                text = _PLACEHOLDER.sub(lambda match: well_formed(values[match[1]]), piece)
                holds_query = "{query}" in piece or (self.style.question and "{instruction}" in piece)
                ids += self.encode(text, most) if holds_query or len(text) > PIECE else self._encode_fixed(text)
        return ids

    def head(self, instruction: str | None) -> Segment:
        """What precedes the document when it comes first. It does not depend on the query."""
        template = self.style.frames["document-first"][0]
        return text_segment(self.fill(template, instruction=instruction or self.style.instruction))

    def lead(self, instruction: str | None) -> Segment:
        """The tokens between a document that comes first and the query, as far as no query is likely to change them."""
        tails = [self.prompt(query, instruction, "document-first").tail.ids.tolist() for query in _VARIED_QUERIES]
        alike = takewhile(lambda ids: len(set(ids)) == 1, zip(*tails, strict=False))
        return text_segment([ids[0] for ids in alike])

    def prompt(self, query: str, instruction: str | None, order: Order, adapter: str | None = None) -> Prompt:
        if not isinstance(query, str) or not query.strip():
            raise SkimrankError("the query must be a str, and not blank")
        instruction = instruction or self.style.instruction
        pair = self._profile.pair_tokens
        limit = pair - _LEAST_ROOM if self._profile.cuts else pair // 2
        too_long = f"the query is too long: with the prompt it may take {max(limit, 0):,} of a pair's {pair:,} tokens"
        if len(instruction) + len(query) * max(instruction.count("{query}"), 1) > limit * _LONGEST_TOKEN:
            raise SkimrankError(too_long)
        if self.style.question:
            instruction = (instruction if "{query}" in instruction else instruction + ' "{query}"').replace(
                "{query}", query
            )
        head, tail = (self.fill(side, pair, instruction=instruction, query=query) for side in self.style.frames[order])
        if (used := len(head) + len(tail)) > limit:
            raise SkimrankError(too_long if used > pair else f"{too_long}, and it takes {used:,}")
        return Prompt(text_segment(head), text_segment(tail), pair - used, adapter)
