"""A deadline for a request's headers. uvicorn times only the silence after a reply, and one byte ends that."""

import asyncio
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # they all have these methods, and `cycle`
    from uvicorn.protocols.http.h11_impl import H11Protocol as AutoHTTPProtocol
else:
    from uvicorn.protocols.http.auto import AutoHTTPProtocol


def timing_headers(seconds: float) -> type[asyncio.Protocol]:
    """Closes a connection whose headers are unfinished this long after it opened, or after they began."""

    class Connection(AutoHTTPProtocol):
        _headers_timer: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._start_timer()

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            is_answering = self.cycle is not None and not self.cycle.response_complete
            if is_answering:
                self._stop_timer()
            else:
                self._start_timer()

        def connection_lost(self, exc: Exception | None) -> None:
            self._stop_timer()
            super().connection_lost(exc)

        def _start_timer(self) -> None:
            self._headers_timer = self._headers_timer or self.loop.call_later(seconds, self.transport.close)

        def _stop_timer(self) -> None:
            if self._headers_timer:
                self._headers_timer.cancel()
                self._headers_timer = None

    return Connection
