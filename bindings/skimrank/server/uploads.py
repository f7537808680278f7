"""Request bodies as they arrive: each is bounded in size and in time, and all together in memory."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter

from fastapi import HTTPException
from starlette.types import Message, Receive

from skimrank_engine.api.values import TooLargeError
from skimrank_engine.errors import OverloadedError

from .options import ServerOptions

# Memory is bounded by this many of the largest bodies, however many requests are pending.
_BODIES_AT_ONCE = 8
# Each byte buys a little time, so a trickle runs out of it as a silence does.
_LEAST_BYTES_A_SECOND = 1_000
_OVERLOADED = "too many large requests are pending; try again shortly"


class _Upload:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._clock = asyncio.get_running_loop().time
        self.last_heard = self._clock()
        self._deadline = self.last_heard + seconds
        self._timeout: asyncio.Timeout | None = None
        self._is_dropped = False
        self.size = 0
        self.is_complete = False

    @property
    def can_be_dropped(self) -> bool:
        return self.size > 0 and self._timeout is not None and not self._timeout.expired()

    def drop(self) -> None:
        assert self._timeout
        self._is_dropped = True
        self.size = 0
        self._timeout.reschedule(self._clock())

    async def next_message(self, receive: Receive) -> Message:
        try:
            async with asyncio.timeout_at(self._deadline) as self._timeout:
                message = await receive()
        except TimeoutError:
            if not self._is_dropped:
                raise HTTPException(408, "the request's body stopped arriving, or came too slowly") from None
        finally:
            self._timeout = None
        if self._is_dropped:
            raise OverloadedError(_OVERLOADED)
        more = len(message.get("body", b""))
        self.size += more
        self.is_complete = not message.get("more_body")
        self.last_heard = self._clock()
        self._deadline = min(self._deadline + more / _LEAST_BYTES_A_SECOND, self.last_heard + self._seconds)
        return message


class Uploads:
    def __init__(self, options: ServerOptions) -> None:
        self._options = options
        self._under_way: dict[_Upload, None] = {}  # in order of arrival, which settles a tie in silence
        self._held = 0  # bytes

    @contextmanager
    def limited(self, receive: Receive) -> Iterator[Receive]:
        """The body counts as held until the context ends."""
        upload = _Upload(self._options.body_seconds)

        async def limited_receive() -> Message:
            if upload.is_complete:  # what is left to hear of is a disconnection
                return await receive()
            message = await upload.next_message(receive)
            more = len(message.get("body", b""))
            self._held += more
            if upload.size > self._options.max_body_bytes:
                raise TooLargeError("bytes", self._options.max_body_bytes)
            if more:
                self._make_room()
            return message

        self._under_way[upload] = None
        try:
            yield limited_receive
        finally:
            del self._under_way[upload]
            self._held -= upload.size

    def _make_room(self) -> None:
        """Unfinished bodies give way to one that is arriving, the longest silent first."""
        while self._held > self._options.max_body_bytes * _BODIES_AT_ONCE:
            waiting = [upload for upload in self._under_way if upload.can_be_dropped]
            if not waiting:
                raise OverloadedError(_OVERLOADED)
            stalest = min(waiting, key=attrgetter("last_heard"))
            self._held -= stalest.size
            stalest.drop()
