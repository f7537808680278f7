"""An inverted index in plain tables, and BM25 over it.

FTS5 would keep a deleted page's words until its segments merge, and scores a common word row by row. Here pages are
numbered in blocks, and a row holds one term's postings in one block. So a write touches only its own blocks, and a
query reads a few rows for each term.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from sqlite3 import Connection

import numpy as np
from numpy.typing import NDArray

from .database import Database
from .terms import TERM_BITS, PageTerms

K1 = 1.5
B = 0.75

_BLOCK_PAGES = 4096
_POSTING = np.dtype([("slot", "<u2"), ("count", "<u2"), ("length", "<u2")])  # a page's place in its block
_LONGEST = 0xFFFF

_APPEND = "INSERT INTO postings VALUES (?, ?) ON CONFLICT DO UPDATE SET data = CAST(data || excluded.data AS BLOB)"


def add_pages(connection: Connection, documents: Mapping[str, Sequence[PageTerms]]) -> None:
    keys = []
    postings = []
    for source, pages in documents.items():
        for item, page, terms, counts in pages:
            length = int(counts.sum())
            row = source, item, page, length, terms.astype("<i8").tobytes()
            number = connection.execute("INSERT INTO pages VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid or 0
            block, slot = divmod(number, _BLOCK_PAGES)
            if length:
                _tally(connection, block, 1, length)
                keys.append(terms | block << TERM_BITS)
                postings.append(_postings(slot, counts, length))
    if keys:
        connection.executemany(_APPEND, _by_key(np.concatenate(keys), np.concatenate(postings)))


def remove_pages(database: Database, connection: Connection, sources: Sequence[str]) -> None:
    """It leaves the rows as if these pages had never been added."""
    slots: dict[int, list[int]] = defaultdict(list)
    keys: dict[int, set[int]] = defaultdict(set)
    sql = "SELECT number, length, terms FROM pages WHERE length AND source IN"
    for number, length, terms in database.lookup(sql, sources):
        block, slot = divmod(number, _BLOCK_PAGES)
        _tally(connection, block, -1, -length)
        slots[block].append(slot)
        keys[block].update((np.frombuffer(terms, "<i8") | block << TERM_BITS).tolist())
    for block, gone in slots.items():
        stays = np.ones(_BLOCK_PAGES, bool)
        stays[gone] = False
        for key, data in database.lookup("SELECT key, data FROM postings WHERE key IN", sorted(keys[block])):
            postings = np.frombuffer(data, _POSTING)
            if left := postings[stays.take(postings["slot"], mode="clip")].tobytes():
                connection.execute("UPDATE postings SET data = ? WHERE key = ?", (left, key))
            else:
                connection.execute("DELETE FROM postings WHERE key = ?", (key,))
        connection.execute("DELETE FROM blocks WHERE block = ? AND pages = 0", (block,))
    connection.executemany("DELETE FROM pages WHERE source = ?", [(source,) for source in sources])


def best_pages(database: Database, query: Counter[int], count: int) -> dict[int, float]:
    """By their numbers, best first and then oldest first. The formula is Lucene's."""
    if not (rows := database.query("SELECT block, pages, length FROM blocks ORDER BY block")):
        return {}
    blocks, pages, lengths = np.array(rows).T
    all_pages = int(pages.sum())
    per_length = K1 * B * all_pages / int(lengths.sum())
    scores = np.zeros(len(blocks) * _BLOCK_PAGES, np.float32)
    for term, repeats in query.items():
        keys = (blocks << TERM_BITS | term).tolist()
        if found := database.lookup("SELECT key, data FROM postings WHERE key IN", keys):
            postings, places = _placed(found, blocks)
            counts = postings["count"].astype(np.float32)
            saturation = np.multiply(postings["length"], per_length, dtype=np.float32)
            saturation += K1 * (1 - B)
            saturation += counts
            counts *= repeats * rarity(len(postings), all_pages)
            counts /= saturation
            np.add.at(scores, places, counts)
    best = _largest(scores, count)
    numbers = blocks[best // _BLOCK_PAGES] * _BLOCK_PAGES + best % _BLOCK_PAGES
    return dict(zip(numbers.tolist(), scores[best].tolist(), strict=True))


def rarity(holders: int, pages: int) -> float:
    """Of a term that so many of the pages have."""
    return math.log1p((max(pages - holders, 0) + 0.5) / (holders + 0.5))


def _tally(connection: Connection, block: int, pages: int, length: int) -> None:
    sql = """INSERT INTO blocks VALUES (?, ?, ?) ON CONFLICT DO UPDATE
             SET pages = pages + excluded.pages, length = length + excluded.length"""
    connection.execute(sql, (block, pages, length))


def _postings(slot: int, counts: NDArray[np.int64], length: int) -> NDArray[np.void]:
    """A very long text is scaled down whole. There, BM25 depends on little but the ratio of count to length."""
    scale = math.ceil(length / _LONGEST)
    postings = np.empty(len(counts), _POSTING)
    postings["slot"] = slot
    postings["count"] = np.ceil(counts / scale)
    postings["length"] = length // scale
    return postings


def _by_key(keys: NDArray[np.int64], postings: NDArray[np.void]) -> Iterable[tuple[int, bytes]]:
    order = keys.argsort(kind="stable")
    distinct, firsts = np.unique(keys[order], return_index=True)
    data = postings[order].tobytes()
    starts = (firsts * _POSTING.itemsize).tolist()
    return zip(distinct.tolist(), map(data.__getitem__, map(slice, starts, [*starts[1:], None])), strict=True)


def _placed(rows: list[tuple[int, bytes]], blocks: NDArray[np.int64]) -> tuple[NDArray[np.void], NDArray[np.int64]]:
    """One term's postings, and each one's place among the pages of these blocks."""
    postings = np.frombuffer(b"".join(data for _, data in rows), _POSTING)
    firsts = blocks.searchsorted([key >> TERM_BITS for key, _ in rows]) * _BLOCK_PAGES
    sizes = [len(data) // _POSTING.itemsize for _, data in rows]
    places = firsts.repeat(sizes)
    places += postings["slot"] & (_BLOCK_PAGES - 1)
    return postings, places


def _largest(scores: NDArray[np.float32], count: int) -> NDArray[np.int64]:
    matches = np.flatnonzero(scores > 0)
    if len(matches) > count > 0:
        own = scores[matches]
        matches = matches[own >= np.partition(own, -count)[-count]]
    return matches[np.argsort(-scores[matches], kind="stable")[:count]]
