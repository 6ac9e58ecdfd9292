"""Makes an SDK's decoding of server-sent events quick for plain ones, and linear for all."""

import functools
import re
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from typing import Any

from turnlog.domain.text import parse_json

_PLAIN = re.compile(rb"(?:event: ([\w.]++)\n)?data: ([^\r\n]++)\n\n")
_MOST_HELD_BYTES = 4 * 2**10
"""Of an event that is not whole yet, which is scanned again with each piece."""

_Decode = Callable[[AsyncIterator[bytes]], AsyncGenerator[Any, None]]


def speed_up_decoding(stream: Any) -> None:
    """Call this before the stream is read. The names are private, and a test fails if they move."""
    decoder = stream._decoder
    if hasattr(decoder, "_aiter_chunks"):
        # Anthropic's SDK copies an event at each of its lines, so a few megabytes with no blank line take minutes.
        decoder._aiter_chunks = _whole_lines
    module = sys.modules[type(decoder).__module__]
    if type(decoder) is getattr(module, "SSEDecoder", None) and hasattr(module, "ServerSentEvent"):  # Not Bedrock's.
        stream._decoder = _PlainFirst(_quick_event_class(module.ServerSentEvent), decoder.aiter_bytes)


class _PlainFirst:
    """From the first event that is not one name and one line of data, the SDK's own decoder takes over."""

    def __init__(self, event_class: Any, decode_any: _Decode) -> None:
        self._event_class, self._decode_any = event_class, decode_any

    async def aiter_bytes(self, chunks: AsyncIterator[bytes]) -> AsyncGenerator[Any, None]:
        rest = b""
        async for chunk in chunks:
            rest, end = rest + chunk, 0
            while plain := _PLAIN.match(rest, end):
                name, end = plain[1], plain.end()
                yield self._event_class(event=name and name.decode(), data=plain[2].decode())
            rest = rest[end:]
            if rest and (len(rest) > _MOST_HELD_BYTES or b"\n\n" in rest or b"\r" in rest):
                break
        async with aclosing(_after(rest, chunks)) as remaining, aclosing(self._decode_any(remaining)) as events:
            async for event in events:
                yield event
                del event  # It may be large, and the next may be long in coming.


@functools.cache
def _quick_event_class(base: Any) -> Any:
    class QuickEvent(base):  # type: ignore[misc]
        def json(self) -> Any:
            return parse_json(self.data)

    return QuickEvent


async def _after(first: bytes, chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
    if first:
        yield first
    async for chunk in chunks:
        yield chunk


async def _whole_lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    held: list[bytes] = []
    async for chunk in chunks:
        # A CR at the very end may be half of a CRLF.
        if end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1:
            yield b"".join([*held, chunk[:end]])
            held = []
        held.append(chunk[end:])
    yield b"".join(held)
