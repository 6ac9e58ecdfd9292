"""Reads a provider's response once a beat while it gives deltas, and all that has come as one piece.

Providers send each delta as an HTTP chunk, and the layers of an HTTP client cost far more for a chunk than turnlog does
for a delta. Only the reading of the body changes, so connections, proxies and TLS stay the client's own.
"""

import ssl
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

from turnlog.adapters.models.chunks import ChunkRun
from turnlog.commands.runtime.beat import current_beat

_READ_BYTES = 64 * 2**10
_BACKLOG_BYTES = 16 * 2**10
"""After a read this large the next follows at once, so a fast stream is never slowed."""


class Pacing:
    """Of one attempt."""

    def __init__(self) -> None:
        self.in_deltas = False
        """The last event held a delta, and so most likely will the next. Whoever reads the stream sets this."""
        self.beat = current_beat.get()

    def watch(self, response: Any) -> None:
        """Call this before the body is read. Other transports than httpcore's HTTP/1.1 are left as they are."""
        # Private, but nothing public lies between a socket and its chunks. A test fails if they move.
        with suppress(AttributeError):
            body = response.stream._stream._httpcore_stream._stream
            body._connection = _PacedConnection(body._connection, self)


class _PacedConnection:
    """Stands for an httpcore connection in the eyes of one response's body."""

    def __init__(self, connection: Any, pacing: Pacing) -> None:
        self._pacing = pacing
        self._h11, self._stream = connection._h11_state, connection._network_stream
        self._take_unparsed = self._h11._receive_buffer.maybe_extract_at_most
        self._receive_event, self._response_closed = connection._receive_event, connection._response_closed

    async def _receive_response_body(self, request: Any) -> AsyncGenerator[bytes, None]:
        """h11 reads the first chunk, and all that is not a plain one. It never learns of those in between."""
        timeout = request.extensions.get("timeout", {}).get("read")
        tls, pacing = self._stream.get_extra_info("ssl_object"), self._pacing
        beat = pacing.beat if pacing.beat and pacing.beat.seconds else None
        while hasattr(event := await self._receive_event(timeout=timeout), "data"):
            yield bytes(event.data)
            if not event.chunk_end:
                continue
            run, data = ChunkRun(), bytes(self._take_unparsed(2**31) or b"")
            while True:
                if content := run.content(data):
                    yield content
                if run.is_over:
                    break
                if beat and pacing.in_deltas and len(data) < _BACKLOG_BYTES:
                    pacing.in_deltas = False
                    await beat.wait()
                if not (data := await self._stream.read(_READ_BYTES, timeout=timeout)):
                    break
                if tls:
                    data += _further_records(tls)
            if run.rest:
                self._h11.receive_data(run.rest)
            if not (data or run.is_over):
                self._h11.receive_data(b"")


def _further_records(tls: ssl.SSLObject) -> bytes:
    """A read gives one TLS record, however many have come."""
    records = []
    with suppress(ssl.SSLError):  # No more has come. Any other trouble is raised again by the next read.
        while record := tls.read(_READ_BYTES):
            records.append(record)
    return b"".join(records)
