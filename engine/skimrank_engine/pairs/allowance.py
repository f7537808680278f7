"""The most that one request may bring, over all its documents."""

import sys
from dataclasses import dataclass

from ..errors import SkimrankError


class TooLargeError(SkimrankError):
    """A request is over one of its limits."""

    def __init__(self, what: str, limit: int) -> None:
        super().__init__(f"the request is over the limit of {limit:,} {what}")


@dataclass
class Allowance:
    """Stops a request at the first document that takes it over a limit, before any page is drawn."""

    max_pages: int = sys.maxsize
    max_tokens: int = sys.maxsize
    pages: int = 0
    tokens: int = 0

    @property
    def tokens_left(self) -> int:
        return self.max_tokens - self.tokens

    def spend(self, pages: int, tokens: int) -> None:
        self.pages += pages
        self.tokens += tokens
        if self.pages > self.max_pages:
            raise TooLargeError("pages", self.max_pages)
        if self.tokens > self.max_tokens:
            raise TooLargeError("tokens", self.max_tokens)
