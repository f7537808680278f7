"""From text in any script to the terms that BM25 counts. Stores hold their hashes, so a change needs a migration."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from ..documents.page_text import page_texts
from ..documents.scans import scanned_pages
from ..documents.source import Source
from ..documents.workers import in_worker
from ..errors import SkimrankError

TERM_BITS = 44
_LONGEST_STAMP = 24  # terms

# Accents, Hebrew and Arabic vowel marks, Arabic's stretching stroke, and what has no width. Russian's й is a letter.
_IGNORED = regex.compile(
    r"[[\u0300-\u036f\u0640]||[\p{Mn}&&[\u0590-\u06ff]]||[\p{Default_Ignorable_Code_Point}--\u200b]](?<!и\u0306)",
    regex.V1,
)
# These put no spaces between words, or join particles to them, so each pair of characters is a term.
_UNSPACED = r"[[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]&&[\p{L}\p{M}]]"
_PAIR = regex.compile(f"{_UNSPACED}{{2}}", regex.V1)
_LINE_BREAK_IN_WORD = regex.compile(rf"(?<={_UNSPACED})\n(?={_UNSPACED})", regex.V1)
_WORD = regex.compile(rf"[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]{{1,64}}|[\p{{Han}}\p{{Hangul}}]", regex.V1)
# A page's language is not known, so each script gets the stemmer of its commonest.
_STEMMERS = {"LATIN": "english", "CYRILLIC": "russian", "ARABIC": "arabic", "GREEK": "greek", "DEVANAGARI": "hindi"}


class PageTerms(NamedTuple):
    item: int | None
    page: int | None
    terms: NDArray[np.int64]
    counts: NDArray[np.int64]  # of each term


def has_stemmer() -> bool:
    """A checkout that was never installed may lack it. That can still index and rank, and leaves the text unread."""
    return find_spec("Stemmer") is not None


def count_terms(text: str) -> Counter[int]:
    folded = unicodedata.normalize("NFKD", text).casefold()
    pairs: Iterable[regex.Match[str]] = ()
    if not folded.isascii():
        folded = unicodedata.normalize("NFC", _IGNORED.sub("", folded))
        pairs = _PAIR.finditer(_LINE_BREAK_IN_WORD.sub("", folded), overlapped=True)
    terms: Counter[int] = Counter()
    for word, count in Counter(map(itemgetter(0), chain(_WORD.finditer(folded), pairs))).items():
        terms[_term(word)] += count
    return terms


def page_terms(item: int | None, page: int | None, text: str) -> PageTerms:
    counted = count_terms(text)
    return PageTerms(item, page, np.fromiter(counted, np.int64), np.fromiter(counted.values(), np.int64))


def source_terms(source: Source) -> list[PageTerms]:
    """A scan with a stamp comes twice: with the stamp's terms, and as a page with none."""
    pages = [page_terms(*page) for page in page_texts(source)]
    sparse = [own for own in pages if 0 < own.counts.sum() <= _LONGEST_STAMP]
    for item, (kind, data) in enumerate(source.items):
        if kind == "pdf" and (numbers := [own.page for own in sparse if own.item == item and own.page]):
            with suppress(SkimrankError):  # its text is still worth having
                pages += [page_terms(item, number, "") for number in in_worker(scanned_pages, data, numbers)]
    return pages


def or_textless(outcome: list[PageTerms] | SkimrankError) -> list[PageTerms]:
    """A document whose text cannot be read may still be drawn, so it counts as a page with none."""
    return [page_terms(None, None, "")] if isinstance(outcome, SkimrankError) else outcome


@lru_cache(1 << 16)
def _term(word: str) -> int:
    from Stemmer import Stemmer

    script = unicodedata.name(word[0], "").partition(" ")[0]
    if script in _STEMMERS:
        word = Stemmer(_STEMMERS[script], 0).stemWord(word)  # one must not be shared between threads
    return xxh3_64_intdigest(word.encode()) >> (64 - TERM_BITS)
