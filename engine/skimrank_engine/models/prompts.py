"""Token ids of the prompt around a document. Control tokens come only from templates, never from a user's text."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import Any

from tokenizers import Tokenizer

from ..base.hashing import digest
from ..documents.text import well_formed
from ..errors import SkimrankError, blame
from ..settings import Order
from .profile import Profile
from .query import IMAGES, ImageQuery, Query, with_images
from .segment import Segment, text_segment
from .style import BREAK
from .tokenising import PIECE, Tokens, tokenise

_PLACEHOLDER = re.compile(r"\{(instruction|query)\}")
_IMAGES = "\ud800"  # where a query's images go: no well-formed text holds it
NO_IMAGE_TOKEN = -1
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
    features: Sequence[Any] = ()  # the entries of the query's images, whose sheets are the head's or the tail's


class Prompter:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self.style = profile.style
        definition = profile.files.read_json("tokenizer.json")
        with blame(f"{profile.files.name}: unusable tokenizer.json", Exception):
            self._control = {token["content"]: token["id"] for token in definition["added_tokens"]}
            # Without its added tokens, the tokenizer spells "<|im_end|>" out like any other text.
            plain = json.dumps(definition | {"added_tokens": [], "padding": None, "truncation": None})
            self._tokenizer = Tokenizer.from_str(plain)
        self.fingerprint = digest(plain.encode(), self._control)
        longest_first = sorted([*self._control, BREAK], key=len)[::-1]
        self._control_pattern = re.compile("(" + "|".join(map(re.escape, longest_first)) + ")")
        self._encode_fixed = lru_cache(64)(self.encode)
        self.lookahead = len(self.encode(self.style.followed_by))  # tokens, which are not the document's
        with blame(profile.files.name, SkimrankError):
            self.image_open, self.image_token, self.image_close = self._image_ids()
            if self.style.is_custom or profile.description.vision is None:
                self._check_borders()
            self.answers = [self._answer_id(answer) for answer in self.style.answers]
        self.filler_token = self.answers[0] if self.answers else self.encode("a")[0]

    def encode(self, text: str, most: int | None = None) -> list[int]:
        if len(text) <= PIECE:  # as every query is
            return self._tokenizer.encode(text, add_special_tokens=False).ids
        ids: list[int] = self.tokenise(text, most)[0].ids.tolist()
        return ids

    def closed(self, text: str) -> list[int]:
        """With the prompt's characters that follow a document."""
        ids = self.encode(text + self.style.after_text + self.style.followed_by)
        return ids[: len(ids) - self.lookahead]

    def tokenise(self, text: str, most: int | None = None) -> tuple[Tokens, bool]:
        return tokenise(self._tokenizer, text, most)

    def shortened(self, text: str, tokens: int) -> str:
        """Its first tokens, as text."""
        text = well_formed(text[: tokens * _LONGEST_TOKEN + PIECE])
        starts = self.tokenise(text, tokens)[0].starts
        return text[: starts[tokens]] if len(starts) > tokens else text

    def fill(self, template: str, most: int | None = None, **values: str) -> list[int]:
        """The values are well-formed. With more than `most` ids, some may be missing."""
        ids: list[int] = []
        for index, piece in enumerate(self._control_pattern.split(template)):
            if index % 2:
                ids += [] if piece == BREAK else [self._control[piece]]
            elif piece:
                text, *after_images = _PLACEHOLDER.sub(lambda match: values[match[1]], piece).split(_IMAGES)
                holds_query = "{query}" in piece or (self.style.question and "{instruction}" in piece)
                ids += self.encode(text, most) if holds_query or len(text) > PIECE else self._encode_fixed(text)
                for text in after_images:
                    ids += [IMAGES, *self.encode(text, most)]
        return ids

    def head(self, instruction: str | None) -> Segment:
        """What precedes the document when it comes first. It does not depend on the query."""
        instruction = well_formed(instruction or self.style.instruction)
        template = self.style.frames_for(instruction)["document-first"][0]
        return text_segment(self.fill(template, instruction=instruction))

    def lead(self, instruction: str | None) -> Segment:
        """The tokens between a document that comes first and the query, as far as no query is likely to change them."""
        tails = [self.prompt(query, instruction, "document-first").tail.ids.tolist() for query in _VARIED_QUERIES]
        alike = takewhile(lambda ids: len(set(ids)) == 1, zip(*tails, strict=False))
        lead = [ids[0] for ids in alike]
        return text_segment(lead[:-1] if lead[-1:] == self._encode_fixed(" ") else lead)  # it would join most words

    def prompt(self, query: Query, instruction: str | None, order: Order, adapter: str | None = None) -> Prompt:
        if not isinstance(query, ImageQuery) and (not isinstance(query, str) or not query.strip()):
            raise SkimrankError("the query must be a str, and not blank")
        text = query if isinstance(query, str) else query.text
        instruction = instruction or self.style.instruction
        pair = self._profile.pair_tokens
        limit = pair - _LEAST_ROOM if self._profile.cuts else pair // 2
        too_long = f"the query is too long: with the prompt it may take {max(limit, 0):,} of a pair's {pair:,} tokens"
        if len(instruction) + len(text) * max(instruction.count("{query}"), 1) > limit * _LONGEST_TOKEN:
            raise SkimrankError(too_long)
        text = well_formed(text.strip() if "query" in self.style.trimmed else text)
        if isinstance(query, str):
            head, tail = map(text_segment, self._sides(text, well_formed(instruction), order))
        else:
            before, after = self._sides(_IMAGES + text, well_formed(instruction), order)
            if IMAGES in before:  # a template may repeat the query, but its images go in once
                after = [id_ for id_ in after if id_ != IMAGES]
            head, tail = (with_images(ids, query.images) for ids in (before, after))
        if (used := len(head) + len(tail)) > limit:
            raise SkimrankError(too_long if used > pair else f"{too_long}, and it takes {used:,}")
        return Prompt(head, tail, pair - used, adapter, features=() if isinstance(query, str) else query.features)

    def _sides(self, query: str, instruction: str, order: Order) -> tuple[list[int], list[int]]:
        frame = self.style.frames_for(instruction)[order]
        if self.style.question:
            question = instruction if "{query}" in instruction else instruction + ' "{query}"'
            instruction = question.replace("{query}", query)
        head, tail = (
            self.fill(side, self._profile.pair_tokens, instruction=instruction, query=query) for side in frame
        )
        if self.style.last_token is not None:
            tail.append(self.style.last_token)
        while tail and tail[-1] == self._profile.description.unread_token:
            tail.pop()
        return head, tail

    def _image_ids(self) -> tuple[list[int], int, list[int]]:
        if (markers := self._profile.description.image_markers) is None:
            return [], NO_IMAGE_TOKEN, []
        if markers[1] not in self._control:
            raise SkimrankError("the tokenizer lacks the image tokens of its family")
        return self.fill(markers[0]), self._control[markers[1]], self.fill(markers[2])

    def _answer_id(self, answer: str | int) -> int:
        if isinstance(answer, int):
            return answer
        ids = [self._control[answer]] if answer in self._control else self.encode(well_formed(answer))
        if len(ids) != 1:
            raise SkimrankError(f"the answer {answer!r} must be one token, and its tokenizer makes {len(ids)} of it")
        return ids[0]

    def _check_borders(self) -> None:
        """A document is tokenised apart from its prompt, which must give the same ids as both together."""
        style = self.style
        head, tail = style.frames[style.order]
        values = {"instruction": style.instruction, "query": "Why"}
        document = "Some words"
        whole = self.fill(head + style.before_text + document + style.after_text + tail, None, **values)
        apart = self.fill(head, None, **values) + self.closed(style.before_text + document)
        if whole != apart + self.fill(tail, None, **values):
            raise SkimrankError(
                "its tokenizer splits a document otherwise when the prompt is around it. A SentencePiece tokenizer "
                "does, and is not supported; with any other, set {document} off with a space or a line break"
            )
