"""Takes what has already come on one of httpcore's streams, with no step of the event loop and no timer."""

import os
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

READ_BYTES = 64 * 2**10


def waiting_bytes(stream: Any) -> Callable[[], bytes]:
    """Gives nothing at the connection's end, on an error or when in doubt. The stream's own `read` then finds out."""
    with suppress(AttributeError):  # Such as TLS inside TLS.
        if os.name == "posix":
            return _WaitingBytes(stream).take
    return bytes


class _WaitingBytes:
    def __init__(self, stream: Any) -> None:
        # Private, but anyio has no read that doesn't wait. A test fails if they move.
        self._tls: ssl.SSLObject | None = stream.get_extra_info("ssl_object")
        plain = stream._stream.transport_stream if self._tls else stream._stream
        self._encrypted: Any = stream._stream._read_bio if self._tls else None
        self._read_earlier, self._transport = plain._protocol.read_queue, plain._transport
        self._descriptor: int = stream.get_extra_info("socket").fileno()

    def take(self) -> bytes:
        # anyio pauses the transport between its reads, so nobody else takes from the socket meanwhile.
        if self._read_earlier or self._transport.is_closing() or self._transport.is_reading():
            return b""
        try:
            data = os.read(self._descriptor, READ_BYTES)
        except OSError:
            data = b""
        return self._decrypted(self._tls, data) if self._tls else data

    def _decrypted(self, tls: ssl.SSLObject, data: bytes) -> bytes:
        records = []
        with suppress(ssl.SSLError):  # Usually the want of more bytes. The next read raises any other again.
            if data:
                self._encrypted.write(data)
            while record := tls.read(READ_BYTES):
                records.append(record)
        return b"".join(records)
