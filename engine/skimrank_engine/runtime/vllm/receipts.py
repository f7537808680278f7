"""Which of `exact`'s prefixes the workers keep. The user's process decides, so it never names one that has gone.

Every worker keeps its heads of a prefix for as long as the prefix's receipt lives. The ledger holds the recent
receipts, and a pair holds its own, so an eviction is safe while a request is under way.
"""

import uuid
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch

from ...base.lru import Lru
from ...store.entry import Entry
from ..interface import Exit


class Receipt(Entry):
    """Stands for keys and values that only the workers have. Until it is filled, its pair needs its visual tokens."""

    def __init__(self, tokens: int) -> None:
        # The key is its own, so that releasing an old receipt for a window leaves a new one alone.
        super().__init__(uuid.uuid4().hex, "", torch.empty(0, 0, tokens, 0))
        self.tokens = tokens
        self.is_filled = False


@dataclass(frozen=True, eq=False, kw_only=True)
class KeepingExit(Exit):
    """Its pairs may bring receipts, once the one for its head is filled. An engine that cannot keep any never does."""

    kept_head: Receipt


class Ledger:
    def __init__(self, tokens: int) -> None:
        self._recent: Lru[Receipt] = Lru(tokens)
        self._released: deque[str] = deque()

    def admit(self, receipts: Sequence[Receipt]) -> list[Receipt]:
        """Marks a batch's receipts as used. Returns those that it should fill: the empty ones that have room."""
        for receipt in receipts:
            self._recent.put(receipt.key, receipt, receipt.tokens)
        admitted = self._recent.get(receipt.key for receipt in receipts)
        return [receipt for receipt in admitted.values() if not receipt.is_filled]

    def watch(self, receipt: Receipt) -> None:
        weakref.finalize(receipt, self._released.append, receipt.key)

    def take_released(self) -> list[str]:
        """The keys of the watched receipts that have died since the last call."""
        keys = []
        with suppress(IndexError):
            while True:
                keys.append(self._released.popleft())
        return keys
