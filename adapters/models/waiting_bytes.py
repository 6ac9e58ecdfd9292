"""Takes what has already come on one of httpcore's streams, with no step of the event loop and no timer."""

import os
import ssl
import sys
from contextlib import suppress
from typing import Any, Self

READ_BYTES = 64 * 2**10


class WaitingBytes:
    def __init__(self, stream: Any) -> None:
        # Private, but anyio has no read that doesn't wait. A test fails if they move.
        self._tls: ssl.SSLObject | None = stream.get_extra_info("ssl_object")
        plain = stream._stream.transport_stream if self._tls else stream._stream
        self._encrypted: Any = stream._stream._read_bio if self._tls else None
        self._read_earlier, self._transport = plain._protocol.read_queue, plain._transport
        self._descriptor: int = stream.get_extra_info("socket").fileno()
        self._read_error: type[Exception] = sys.modules[type(stream).__module__].ReadError
        self._failure: OSError | None = None
        self.is_in_doubt = False
        """The last `take` left the socket alone, so more may be waiting."""

    @classmethod
    def of(cls, stream: Any) -> Self | None:
        """None where it can't be done, as for TLS inside TLS."""
        with suppress(AttributeError):
            if os.name == "posix":
                return cls(stream)
        return None

    def take(self) -> bytes:
        """It may give nothing, as at the connection's end. The stream's own `read` then finds out."""
        # anyio pauses the transport between its reads, so nobody else takes from the socket meanwhile. Once it is
        # closing, the descriptor may be another file's.
        self.is_in_doubt = bool(self._read_earlier) or self._transport.is_closing() or self._transport.is_reading()
        data = b"" if self.is_in_doubt else self._from_socket()
        return self._decrypted(self._tls, data) if self._tls else data

    def check(self) -> None:
        """Call this before the stream's `read`. A socket or TLS tells of an error only once, and `take` may have it."""
        if self._failure:
            raise self._read_error(self._failure) from self._failure

    def _from_socket(self) -> bytes:
        try:
            return os.read(self._descriptor, READ_BYTES)
        except BlockingIOError:
            pass
        except OSError as error:
            self._failure = error.with_traceback(None)
        return b""

    def _decrypted(self, tls: ssl.SSLObject, data: bytes) -> bytes:
        """With the records that an earlier read left behind, which count even if the socket has failed since."""
        records = []
        try:
            self._encrypted.write(data)
            while record := tls.read(READ_BYTES):
                records.append(record)
        except ssl.SSLWantReadError:
            pass
        except OSError as error:
            self._failure = self._failure or error.with_traceback(None)
        return b"".join(records)
