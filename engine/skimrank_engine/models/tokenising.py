"""The tokens of a text of any length. A tokenizer needs some 300 bytes for each byte that it is given at once."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import regex
from numpy.typing import NDArray
from tokenizers import Tokenizer

from ..errors import SkimrankError

Int32s: TypeAlias = NDArray[np.int32]

# In characters. A quarter of the overlap is twice the longest token.
PIECE = 16_384
OVERLAP = 1_024
LONGEST_PIECE = 262_144

# How a run of white space is split, or of accents normalised, depends on both its ends. And where a vocabulary
# lacks a control character, the tokenizer drops it and misplaces the tokens that follow.
_UNSETTLED = regex.compile(r"[\s\p{M}\p{Cc}]+")


class Tokens(NamedTuple):
    ids: Int32s
    starts: Int32s  # each token's first character

    def between(self, start: int, end: int) -> "Tokens":
        first, last = self.starts.searchsorted([start, end])
        return Tokens(self.ids[first:last], self.starts[first:last])


def tokenise(tokenizer: Tokenizer, text: str, most: int | None = None) -> tuple[Tokens, bool]:
    """The same tokens as the whole text gives, and whether they are all. If not, there are `most` + 1."""
    parts: list[Tokens] = []
    count = 0
    for part, is_last in _parts(tokenizer, text):
        parts.append(part)
        before = count
        count += len(part.ids)
        if not is_last and most is not None and count > most:
            parts[-1] = Tokens(*(array[: most + 1 - before] for array in part))
            break
    return Tokens(*map(np.concatenate, zip(*parts, strict=True))), is_last


def _parts(tokenizer: Tokenizer, text: str) -> Iterator[tuple[Tokens, bool]]:
    """Pieces overlap, and are joined in the middle of the overlap if they agree there. If not, the first one grows.

    BPE's result is the only sequence in which every two neighbours are what BPE makes of their own text. So two results
    that share a token can be joined at it, even inside a word of a million letters.
    """
    start = done = 0
    end = PIECE
    piece = _encoded(tokenizer, text, start, end)
    while end < len(text):
        # From a token's start, so that a run of one letter is cut in step.
        earliest = end - 5 * OVERLAP // 4
        next_start = int(piece.between(earliest, end - OVERLAP + 1).starts.max(initial=earliest))
        following = _encoded(tokenizer, text, next_start, next_start + PIECE)
        can_grow = end - start < LONGEST_PIECE
        if _agree(piece, following, end) and not (can_grow and _is_unsettled(text, end)):
            joint = end - OVERLAP // 2
            yield piece.between(done, joint), False
            piece = following
            done = joint
            start = next_start
            end = next_start + PIECE
        elif can_grow:
            end += end - start
            piece = _encoded(tokenizer, text, start, end)
        else:
            raise SkimrankError(f"the {LONGEST_PIECE:,} characters from {start:,} on cannot be split into tokens")
    yield piece.between(done, len(text) + 1), True


def _encoded(tokenizer: Tokenizer, text: str, start: int, end: int) -> Tokens:
    # The batch call releases the GIL.
    (encoding,) = tokenizer.encode_batch([text[start:end]], add_special_tokens=False)
    starts = np.array([first for first, _ in encoding.offsets], np.int32)
    return Tokens(np.array(encoding.ids, np.int32), starts + start)


def _agree(piece: Tokens, following: Tokens, end: int) -> bool:
    middle = end - 3 * OVERLAP // 4, end - OVERLAP // 4
    return all(map(np.array_equal, piece.between(*middle), following.between(*middle)))


def _is_unsettled(text: str, end: int) -> bool:
    """Whether such a run reaches from an edge of the overlap into its middle."""
    edges = text[end - OVERLAP : end - 3 * OVERLAP // 4], text[end - OVERLAP // 4 : end]
    return any(map(_UNSETTLED.fullmatch, edges))
