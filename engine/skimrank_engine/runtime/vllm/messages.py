"""What passes between the user's process and an engine's. Tensors of documents stay behind, named by their keys."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skimrank_kernels.sequences import Ints

from ...base.hashing import digest
from ...models.prompts import Prompt
from ...models.rotary import Rotary
from ...pairs.windows import NO_DOCUMENT, Window
from ...store.entry import Entry
from ..interface import Pair

# vLLM's blocks are whole multiples of this many tokens, and a digest has this many bytes.
STAMP = 16


class Keep(NamedTuple):
    """Tokens of a request whose keys and values the workers put on their shelves, under a receipt's key."""

    key: str
    first: int
    end: int


class Request(NamedTuple):
    """A pair, as vLLM runs it."""

    prompt: Prompt
    window: Window
    tokens: Ints  # all that vLLM's scheduler and prefix cache see of it
    handles: list[str]  # the keys of its sheets; or, if `stored`, of its head and its prefix
    stored: int  # leading tokens whose keys and values are loaded instead of computed
    read: int  # trailing tokens that the readout pools
    keep: Keep | None = None
    query_handles: Sequence[str] = ()  # the keys of the query's sheets
    states: NDArray[np.float32] | None = None  # [read, hidden]: in place of the tail's embeddings, under a band


class Parcel(NamedTuple):
    """A batch, on its way to an engine."""

    number: int
    requests: list[Request]
    weights: NDArray[np.float32]  # the readout's
    enclosed: dict[str, bytes]  # entries, or a codec, that a worker could not find
    released: Sequence[str] = ()  # the keys of receipts that no request will name again
    codec: str | None = None  # the key of what decodes its prefixes, if they are codes


class Reply(NamedTuple):
    number: int
    margins: Sequence[float] = ()
    cached_tokens: int = 0  # from vLLM's prefix cache or from stored prefixes
    missing: Collection[str] = ()  # if there are any, nothing ran


class Ready(NamedTuple):
    has_plain_cache: bool  # so that prefixes can be written into it, and read out of it
    shelf_bytes: int  # that every worker has room for


class Failure(NamedTuple):
    cause: str


class Start(NamedTuple):
    arguments: dict[str, Any]  # vLLM's own
    store: str
    gpu_bytes: int | None  # each worker's caches of entries
    host_bytes: int
    image_token: int
    adapters: dict[str | None, str]  # folders, by the name that a prompt gives
    keeps_prefixes: bool
    # Pickled, since a connection would pass tensors as handles to this process's memory.
    score_head: bytes | None = None  # if a parcel's weights cannot give the model's own score
    rotary: Rotary | None = None  # for decoding, which turns each key to its position


def describe(pair: Pair, image_token: int, pooled: bool, head: Entry | None) -> tuple[Request, list[Entry]]:
    """The request, and the entries that its handles name. With the keys and values of `head`, only the tail runs."""
    prompt = pair.prompt
    if head:
        entries = [head, pair.prefix] if pair.prefix else [head]
        stored = sum(map(prefix_tokens, entries))
        window = replace(NO_DOCUMENT, span=pair.window.span)
        body = np.zeros(stored - len(prompt.head), np.int64)
        placeholders = np.arange(len(body))
        tail = prompt.tail.after(prompt.lead)
    else:
        entries = list(pair.features)
        stored = 0
        window = pair.window
        body = window.ids
        placeholders = np.flatnonzero(body == image_token)
        tail = prompt.tail
    handles = [entry.key for entry in entries]
    tokens = np.concatenate([prompt.head.ids, body, tail.ids])
    query_handles = [entry.key for entry in prompt.features]
    # The prefix cache keys a block by its ids and all before, and placeholders look alike. So the ids around each
    # segment's first placeholder give way to a digest of what they all stand for. The worker has the true ids.
    if prompt.head.sheets:
        _stamp_content(tokens, int(np.argmax(prompt.head.ids == image_token)), prompt.head.key, query_handles)
    if len(placeholders):
        picks = b"" if window.picks is None else window.picks.tobytes()
        _stamp_content(tokens, len(prompt.head) + placeholders[0], pair.window.key, picks, handles)
    if prompt.tail.sheets:
        row = len(tokens) - len(tail) + int(np.argmax(tail.ids == image_token))
        _stamp_content(tokens, row, prompt.tail.key, query_handles)
    if pooled:  # every token of the tail is read, so none may come from the cache
        _stamp(tokens, len(tokens) - len(tail), secrets.token_bytes(STAMP))
    read = len(tail) if pooled else 1
    sent = replace(prompt, features=()) if prompt.features else prompt  # one object is pickled once
    request = Request(sent, window, tokens, handles, stored, read, None, query_handles)
    return request, [*entries, *prompt.features]


def is_coded(prefix: Entry) -> bool:
    return prefix.values.dim() == 2


def prefix_tokens(prefix: Entry) -> int:
    return prefix.values.shape[0 if is_coded(prefix) else 2]


def _stamp_content(tokens: Ints, row: int, *content: object) -> None:
    _stamp(tokens, row, bytes.fromhex(digest(tokens[: row - row % STAMP + STAMP].tobytes(), *content)))


def _stamp(tokens: Ints, row: int, data: bytes) -> None:
    """Only a prompt's last group can be short, and no block that the cache keeps holds that one."""
    group = tokens[row - row % STAMP :][:STAMP]
    group[:] = list(data[: len(group)])
