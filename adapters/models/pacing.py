"""Reads a provider's response once a beat while it gives deltas, and all that has come as one piece.

Providers send each delta as an HTTP chunk, and the layers of an HTTP client cost far more for a chunk than turnlog does
for a delta. Only the reading of the body changes, so connections, proxies and TLS stay the client's own.
"""

import sys
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

from turnlog.adapters.models.chunks import ChunkRun
from turnlog.adapters.models.waiting_bytes import READ_BYTES, WaitingBytes
from turnlog.commands.runtime.beat import beat_for_reading

_BACKLOG_BYTES = 16 * 2**10
"""After a read this large the next follows at once, so a fast stream is never slowed."""


class Pacing:
    """Of one attempt."""

    def __init__(self) -> None:
        self.in_deltas = False
        """The last event held a delta, and so most likely will the next. Whoever reads the stream sets this."""
        self.beat = beat_for_reading()

    def watch(self, response: Any) -> None:
        """Call this before the body is read. Other transports than httpcore's HTTP/1.1 are left as they are."""
        # Private, but nothing public lies between a socket and its chunks. A test fails if they move.
        with suppress(AttributeError):
            body = response.stream._stream._httpcore_stream._stream
            body._connection = _PacedConnection(body._connection, self)


class _PacedConnection:
    """Stands for an httpcore connection in the eyes of one response's body.

    h11 reads the first chunk, and all that is not a plain one. It never learns of those in between.
    """

    def __init__(self, connection: Any, pacing: Pacing) -> None:
        self._pacing = pacing
        self._h11, self._stream = connection._h11_state, connection._network_stream
        self._receive_event, self._response_closed = connection._receive_event, connection._response_closed
        self._take_unparsed = self._h11._receive_buffer.maybe_extract_at_most
        self._waiting = WaitingBytes.of(self._stream)
        """Without it there is no waiting for a beat, since a read of TLS gives one record, however many have come."""
        self._run: ChunkRun | None = None
        self._is_behind = False

    async def _receive_response_body(self, request: Any) -> AsyncGenerator[bytes, None]:
        """It keeps no state of its own, since OpenAI's SDK reads the body's end with a second iterator."""
        timeout = request.extensions.get("timeout", {}).get("read")
        while True:
            if self._run:
                data = await self._read(timeout)
                content = self._unframed(self._run, data, at_end=not data)
            elif hasattr(event := await self._receive_event(timeout=timeout), "data"):
                content = bytes(event.data)
                if event.chunk_end:
                    self._run = ChunkRun()
                    content += self._unframed(self._run, bytes(self._take_unparsed(sys.maxsize) or b""))
            else:
                return
            if content:
                yield content

    def _unframed(self, run: ChunkRun, data: bytes, *, at_end: bool = False) -> bytes:
        content, self._is_behind = run.content(data), len(data) >= _BACKLOG_BYTES
        if at_end or run.is_over:
            self._run = None
            if run.rest:
                self._h11.receive_data(run.rest)
            if at_end:
                self._h11.receive_data(b"")
        return content

    async def _read(self, timeout: float | None) -> bytes:
        pacing, waiting = self._pacing, self._waiting
        if waiting is None:
            return bytes(await self._stream.read(READ_BYTES, timeout=timeout))
        waiting.check()
        if pacing.beat and pacing.in_deltas and not (self._is_behind or waiting.is_in_doubt):
            pacing.in_deltas = False
            await pacing.beat.wait()
            if data := waiting.take():
                return data
            waiting.check()
        first: bytes = await self._stream.read(READ_BYTES, timeout=timeout)
        return first and first + waiting.take()
